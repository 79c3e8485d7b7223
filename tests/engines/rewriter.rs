//! A loopback proxy in front of a test's MariaDB, which remembers each statement and can send another in its place.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::scene::Scene;

const QUERY: u8 = 3;

pub struct Rewriter {
    heard: Arc<Mutex<Vec<String>>>,
}

fn pass_requests(mut client: &TcpStream, mut server: &TcpStream, rewrite: impl Fn(String) -> String) -> Option<()> {
    loop {
        let mut head = [0; 4];
        client.read_exact(&mut head).ok()?;
        let mut content = vec![0; (u32::from_le_bytes(head) & 0xff_ffff) as usize];
        client.read_exact(&mut content).ok()?;
        if head[3] == 0 && content[0] == QUERY {
            content = [&[QUERY], rewrite(String::from_utf8(content.split_off(1)).unwrap()).as_bytes()].concat();
            head = (content.len() as u32).to_le_bytes();
        }
        server.write_all(&[&head[..], &content].concat()).ok()?;
    }
}

impl Rewriter {
    /// Leads stowdeck's links to the source (0) or the dest (1) through it.
    pub fn before(scene: &mut Scene, side: usize, rewrite: impl Fn(String) -> String + Send + Sync + 'static) -> Self {
        let target = [&scene.source, &scene.dest][side].database().server.port;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        scene.urls[side] = scene.urls[side].replace(&format!(":{target}/"), &format!(":{port}/"));
        let (heard, rewrite) = (Arc::new(Mutex::new(Vec::new())), Arc::new(rewrite));
        let rewriter = Self { heard: heard.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let link = Arc::new([client, TcpStream::connect(("127.0.0.1", target)).unwrap()]);
                link.iter().for_each(|socket| socket.set_nodelay(true).unwrap());
                let (back, heard, rewrite) = (link.clone(), heard.clone(), rewrite.clone());
                std::thread::spawn(move || {
                    let _ = std::io::copy(&mut &back[1], &mut &back[0]);
                    back[0].shutdown(Shutdown::Both)
                });
                std::thread::spawn(move || {
                    pass_requests(&link[0], &link[1], |sql| {
                        heard.lock().unwrap().push(sql.clone());
                        rewrite(sql)
                    });
                    link[1].shutdown(Shutdown::Both)
                });
            }
        });
        rewriter
    }

    pub fn has_heard(&self, text: &str) -> bool {
        self.heard.lock().unwrap().iter().any(|sql| sql.contains(text))
    }
}

/// Makes the server seem to have one more variable, or another value for one.
pub fn with_variable(sql: String, name: &str, value: &str) -> String {
    let Some((before, rest)) = sql.split_once("SHOW VARIABLES WHERE") else { return sql };
    let (condition, after) = rest.split_once(';').unwrap();
    format!(
        "{before}SELECT lower(variable_name) AS variable_name, variable_value AS value FROM information_schema.session_variables
         WHERE {condition} AND variable_name <> '{name}' UNION ALL SELECT '{name}', '{value}'; {after}"
    )
}
