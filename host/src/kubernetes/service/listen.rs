//! The listening sockets, which the supervisor opens once and lends to each worker.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use socket2::{Domain, Socket, Type};

use crate::config::KubernetesConfig;
use crate::failure::{Doing, Result};

const BACKLOG: i32 = 1024;

/// `listen`, then `status_listen` if there is one.
pub fn open(settings: &KubernetesConfig) -> Result<Vec<File>> {
    let addresses = [("listen", Some(settings.listen)), ("status_listen", settings.status_listen)];
    let sockets = addresses.into_iter().filter_map(|(key, address)| Some((key, address?)));
    let sockets = sockets.map(|(key, address)| {
        let socket = listen(address).doing(format_args!("listen on {address}, for `{key}`"))?;
        let bound = socket.local_addr().ok().and_then(|bound| bound.as_socket());
        tracing::info!("`{key}` is {}", bound.unwrap_or(address));
        Ok(OwnedFd::from(socket).into())
    });
    sockets.collect()
}

/// `[::]` takes both families whatever the system's default is, and IPv4 where there is no other.
fn listen(address: SocketAddr) -> io::Result<Socket> {
    let is_any_family = address.is_ipv6() && address.ip().is_unspecified();
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(error) if is_any_family && error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
            return listen((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if is_any_family {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG).map(|()| socket)
}
