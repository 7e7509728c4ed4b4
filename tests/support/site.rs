//! A web server for the files of a folder, which stands in for a registry.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub struct Site {
    pub port: u16,
    pub url: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub fn serve(folder: PathBuf, address: &str) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let heads = Arc::<Mutex<Vec<String>>>::default();
        let heard = heads.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                heard.lock().unwrap().push(head.clone());
                let _ = answer(&socket, &folder, head.split(' ').nth(1).unwrap_or_default());
            }
        });
        Self { port, url: format!("http://{address}:{port}"), heads }
    }

    /// How many requests have had this in their head.
    pub fn count(&self, text: &str) -> usize {
        self.heads.lock().unwrap().iter().filter(|head| head.contains(text)).count()
    }
}

fn answer(mut socket: &TcpStream, folder: &Path, target: &str) -> std::io::Result<()> {
    let path = folder.join(target.trim_start_matches('/'));
    let (path, kind) = match path.is_dir() {
        true => (path.join("index.html"), "text/html"),
        false => (path, "application/json"),
    };
    let (status, body) = std::fs::read(path).map_or((404, Vec::new()), |body| (200, body));
    write!(
        socket,
        "HTTP/1.1 {status} Whatever\r\ncontent-type: {kind}\r\ncontent-length: {}\r\nconnection: close\r\n\
         date: {}\r\ncache-control: max-age=31536000, immutable, public\r\n\r\n",
        body.len(),
        httpdate::fmt_http_date(std::time::SystemTime::now()),
    )?;
    socket.write_all(&body)
}
