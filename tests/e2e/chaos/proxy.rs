//! A cable on loopback that a test can pull.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Proxy {
    pub url: String,
    /// `None` while it is cut.
    connections: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Proxy {
    pub fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (login, address) = server.rsplit_once('@').unwrap();
        let url = format!("{login}@{}", listener.local_addr().unwrap());
        let connections = Arc::new(Mutex::new(Some(Vec::new())));
        let (server, known) = (address.to_owned(), Arc::downgrade(&connections));
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Some(known) = known.upgrade() else { return };
                if let (Some(known), Ok(far)) =
                    (known.lock().unwrap().as_mut(), TcpStream::connect(&server))
                {
                    for (from, to) in [(&near, &far), (&far, &near)] {
                        let (mut from, mut to) =
                            (from.try_clone().unwrap(), to.try_clone().unwrap());
                        to.set_nodelay(true).unwrap();
                        thread::spawn(move || std::io::copy(&mut from, &mut to).ok());
                    }
                    known.extend([near, far]);
                }
            }
        });
        Self { url, connections }
    }

    /// Gives how many connections it broke. None can be made until [`Proxy::mend`].
    pub fn cut(&self) -> usize {
        let connections = self.connections.lock().unwrap().take().unwrap_or_default();
        connections.iter().for_each(|connection| connection.shutdown(Shutdown::Both).unwrap_or(()));
        connections.len() / 2
    }

    pub fn mend(&self) {
        *self.connections.lock().unwrap() = Some(Vec::new());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}
