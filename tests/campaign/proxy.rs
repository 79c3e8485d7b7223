//! A loopback TCP proxy in front of a test's server, whose links can be cut, stalled or led elsewhere.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub enum Flow {
    Requests,
    Replies,
}

struct Link {
    /// The client's, then the server's.
    sockets: [TcpStream; 2],
    stalled: [AtomicBool; 2],
}

impl Link {
    fn close(&self) {
        self.sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    /// A stall holds back the news that the other side has closed, too.
    fn pump(&self, flow: Flow) {
        let (mut from, mut to, mut buffer) =
            (&self.sockets[flow as usize], &self.sockets[1 - flow as usize], [0; 16384]);
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            while self.stalled[flow as usize].load(SeqCst) {
                thread::sleep(Duration::from_millis(5));
            }
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                return self.close();
            }
        }
    }
}

struct Routes {
    target: u16,
    links: Vec<Arc<Link>>,
    opened: usize,
}

pub struct Proxy {
    pub port: u16,
    routes: Arc<Mutex<Routes>>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let routes = Arc::new(Mutex::new(Routes { target, links: Vec::new(), opened: 0 }));
        let proxy = Self { port: listener.local_addr().unwrap().port(), routes: routes.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut routes = routes.lock().unwrap();
                let Ok(server) = TcpStream::connect(("127.0.0.1", routes.target)) else { continue };
                let link = Arc::new(Link { sockets: [client, server], stalled: Default::default() });
                link.sockets.iter().for_each(|socket| drop(socket.set_nodelay(true)));
                for (flow, link) in [Flow::Requests, Flow::Replies].map(|flow| (flow, link.clone())) {
                    thread::spawn(move || link.pump(flow));
                }
                routes.links.retain(|link| Arc::strong_count(link) > 1);
                routes.links.push(link);
                routes.opened += 1;
            }
        });
        proxy
    }

    pub fn links_opened(&self) -> usize {
        self.routes.lock().unwrap().opened
    }

    fn each_link(&self, act: impl Fn(&Link)) {
        self.routes.lock().unwrap().links.iter().for_each(|link| act(link));
    }

    /// Holds back one direction of the links that are open now. Later links work.
    pub fn stall(&self, flow: Flow) {
        self.each_link(|link| link.stalled[flow as usize].store(true, SeqCst));
    }

    /// Delivers, late, whatever was held back.
    pub fn resume(&self) {
        self.each_link(|link| link.stalled.iter().for_each(|stalled| stalled.store(false, SeqCst)));
    }

    pub fn cut(&self) {
        self.each_link(Link::close);
        self.resume();
    }

    /// As a failover does: the same address, another server.
    pub fn lead_to(&self, target: u16) {
        self.routes.lock().unwrap().target = target;
        self.cut();
    }
}
