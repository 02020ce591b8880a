/* The code that a plain node seldom or never runs, by parts of its symbols' names. A wrong guess costs only memory. */
SECTIONS {
  /* Building the HTTP routes runs at every start, although the routes themselves may never. */
  .text.routes : { *(.text.*admin*6routes17h* .text.*admin*Routes*) }
  .text.optional : {
    *(.text.*openraft* .text.*leveret*cluster* .text.*postcard* .text.*chrono* .text.*tracing*instrument*)
    *(.text.*mqtt* .text.*stomp* .text.*amqp10* .text.*protocol*stream* .text.*wire*stream* .text.*tungstenite*)
    *(.text.*wasm* .text.*wast* .text.*routing*plugin* .text.*leveret*filter* .text.*message*convert*)
    *(.text.*rustls* .text.*webpki* .text._ZN4ring* .text.ring_* .text.*x509* .text.*leveret*tls* .text.*untrusted*)
    *(.text._ZN3der* .text.*der..* .text.*pkcs* .text.*aes* .text._ZN3des* .text.*sha512* .text.*ncoding*)
    *(.text.*regex* .text.*aho_corasick* .text.*ruzstd* .text._ZN4snap* .text._ZN3url* .text.*multer*)
    *(.text.*hyper* .text.*Handler* .text.*prometheus* .text.*leveret*admin* .text.*http_body* .text.*4http6header*)
    *(.text.*leveret*3ops* .text.*leveret..ops..* .text.*backup* .text.*endpoint* .text.*broker*forward*)
    *(.text.*ldap* .text.*oauth2* .text.*config*rabbitmq* .text.*config*values* .text.*flavor*terms*)
    *(.text.*toml*deserializer* .text.*toml..value* .text.*serde_path_to_error* .text.*PhantomData*)
    *(.text.*fmt..Debug* .text.*btree6remove* .text.*btree4node* .text.*btree3fix* .text.*btree6append*)
    *(.text.*slice4sort* .text.*leveret*ctl* .text.*clap_builder*output* .text.*clap_builder*error*)
    *(.text.*gimli* .text.*addr2line* .text.*miniz* .text.*backtrace* .text.*rustc_demangle*)
  }
} INSERT AFTER .text;
