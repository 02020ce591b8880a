/* The code that a plain node seldom or never runs, by parts of its symbols' names. A wrong guess costs only memory. */
SECTIONS {
  .text.optional : {
    *(.text.*openraft* .text.*leveret*cluster* .text.*postcard* .text.*chrono* .text.*tracing*instrument*)
    *(.text.*mqtt* .text.*stomp* .text.*8protocol6stream* .text.*4wire6stream* .text.*shovel* .text.*tungstenite*)
    *(.text.*wasm* .text.*wast*)
    *(.text.*rustls* .text.*webpki* .text._ZN4ring* .text.ring_* .text.*x509*)
    *(.text.*regex* .text.*aho_corasick*)
    *(.text.*hyper* .text.*Handler* .text.*prometheus* .text.*drop_in_place*admin*)
    *(.text.*backup* .text.*migrat* .text.*endpoint* .text.*admin*progress*)
    *(.text.*admin*definitions* .text.*3ops*definitions* .text.*3ops6browse* .text.*3ops6doctor* .text.*3ops7explain*)
    *(.text.*3ops4json* .text.*3ops6losses* .text.*drop_in_place*leveret..ops..* .text.*admin*metrics* .text.*admin*messages* .text.*admin3map*)
    *(.text.*slice4sort* .text.*leveret*ctl* .text.*help_template*)
    *(.text.*gimli* .text.*addr2line* .text.*miniz* .text.*backtrace*)
  }
} INSERT AFTER .text;
