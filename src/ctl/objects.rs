//! Commands that change a vhost or what is in it.

use hyper::Method;

use super::Context;
use super::failure::Failure;

pub async fn add_vhost(Context { client, output, .. }: &Context, name: &str) -> Result<(), Failure> {
    output.banner(format_args!("Adding vhost \"{name}\" ..."))?;
    client.send(Method::PUT, &["vhosts", name]).await?;
    output.done()
}

pub async fn purge_queue(Context { client, output, vhost, .. }: &Context, queue: &str) -> Result<(), Failure> {
    output.banner(format_args!("Purging queue '{queue}' in vhost '{vhost}' ..."))?;
    client.send(Method::DELETE, &["queues", vhost, queue, "contents"]).await?;
    output.done()
}
