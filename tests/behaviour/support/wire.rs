//! A link that can be made thin, long, cut or silent: a TCP proxy on loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::{Duration, Instant};

use super::free_port;

#[derive(Default)]
pub struct Conditions {
    pub target: String,
    /// It takes every byte, and passes none on.
    pub is_silent: bool,
    pub is_cut: bool,
    pub cut_at_bytes: Option<u64>,
    pub bytes_per_second: Option<u32>,
    pub delay: Duration,
    /// Both ways together.
    pub carried: u64,
    /// With one, it is an HTTP proxy, and notes each CONNECT.
    pub connects: Option<Vec<String>>,
    pub turns: Vec<Turn>,
    sockets: Vec<TcpStream>,
    busy_until: [Option<Instant>; 2],
}

/// What the dialler says, and all that it hears before it speaks again.
#[derive(Clone, Copy)]
pub struct Turn {
    pub began: Instant,
    pub carried_before: u64,
    pub pieces_heard: u32,
}

impl Conditions {
    fn note_piece(&mut self, is_from_dialler: bool) {
        match self.turns.last_mut() {
            Some(turn) if !is_from_dialler => turn.pieces_heard += 1,
            Some(turn) if turn.pieces_heard == 0 => {}
            _ => self.turns.push(Turn {
                began: Instant::now(),
                carried_before: self.carried,
                pieces_heard: 0,
            }),
        }
    }

    pub fn to(target: String) -> Self {
        Self { target, ..Self::default() }
    }
}

#[derive(Clone)]
pub struct Wire {
    pub address: String,
    conditions: Arc<Mutex<Conditions>>,
}

impl Wire {
    pub fn new() -> Self {
        let wire =
            Self { address: format!("127.0.0.1:{}", free_port()), conditions: Arc::default() };
        let (listener, own) = (TcpListener::bind(&wire.address).unwrap(), wire.clone());
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|near| _ = own.join(near))
        });
        wire
    }

    pub fn conditions(&self) -> MutexGuard<'_, Conditions> {
        self.conditions.lock().unwrap()
    }

    pub fn carried(&self) -> u64 {
        self.conditions().carried
    }

    /// How many connections have been made since it was last cut.
    pub fn connections(&self) -> usize {
        self.conditions().sockets.len() / 2
    }

    pub fn cut(&self) {
        let mut conditions = self.conditions();
        conditions.is_cut = true;
        conditions.sockets.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }

    fn join(&self, mut near: TcpStream) -> Option<()> {
        let mut conditions = Some(self.conditions()).filter(|conditions| !conditions.is_cut)?;
        if let Some(connects) = &mut conditions.connects {
            let mut head = [0; 1024];
            let length = near.read(&mut head).ok()?;
            connects.push(String::from_utf8_lossy(&head[..length]).into_owned());
            near.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").ok()?;
        }
        let far = TcpStream::connect(&conditions.target).ok()?;
        for (way, (from, to)) in [(&near, &far), (&far, &near)].into_iter().enumerate() {
            to.set_nodelay(true).ok()?;
            conditions.sockets.push(from.try_clone().ok()?);
            self.clone().carry(way, from.try_clone().ok()?, to.try_clone().ok()?);
        }
        Some(())
    }

    fn carry(self, way: usize, mut from: TcpStream, mut to: TcpStream) {
        let (sent, in_flight) = mpsc::sync_channel::<(Instant, Vec<u8>)>(256);
        let wait =
            |until: Instant| std::thread::sleep(until.saturating_duration_since(Instant::now()));
        std::thread::spawn(move || {
            let _ = in_flight.into_iter().try_for_each(|(due, bytes)| {
                wait(due);
                to.write_all(&bytes)
            });
            to.shutdown(Shutdown::Both)
        });
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let room = self
                    .conditions()
                    .bytes_per_second
                    .map_or(buffer.len(), |rate| buffer.len().min(rate as usize / 20));
                let length = from.read(&mut buffer[..room]).ok().filter(|length| *length > 0)?;
                let mut conditions = self.conditions();
                if conditions.is_silent {
                    continue;
                }
                conditions.note_piece(way == 0);
                conditions.carried += length as u64;
                let sending = conditions
                    .bytes_per_second
                    .map_or(Duration::ZERO, |rate| Duration::from_secs(length as u64) / rate);
                let start =
                    conditions.busy_until[way].into_iter().fold(Instant::now(), Instant::max);
                conditions.busy_until[way] = Some(start + sending);
                let (due, carried) = (start + sending + conditions.delay, conditions.carried);
                let is_over = conditions.cut_at_bytes.take_if(|limit| carried >= *limit).is_some();
                drop(conditions);
                if is_over {
                    self.cut();
                    return Some(());
                }
                sent.send((due, buffer[..length].to_vec())).ok()?;
                wait(start);
            }
        });
    }
}

impl super::Network {
    /// Puts a wire in each link, in their order. `links` has the keys of each.
    pub fn wired<const N: usize>(nodes: &str, links: [(&str, &str, &str); N]) -> (Self, [Wire; N]) {
        let wires = links.map(|_| Wire::new());
        let link = |((from, to, more), wire): (&(&str, &str, &str), &Wire)| {
            format!(
                "[nodes.{from}]\n[nodes.{to}]\n[[links]]\nfrom = '{from}'\nto = '{to}'\nurl = 'http://{}'\n{more}",
                wire.address
            )
        };
        let mut parts = Vec::from_iter(links.iter().zip(&wires).map(link));
        let all = parts
            .iter()
            .map(|part| &part[part.find("[[").unwrap()..])
            .collect::<Vec<_>>()
            .join("\n");
        parts.extend([all, nodes.to_owned()]);
        let network = Self::plan(&Vec::from_iter(parts.iter().map(String::as_str)));
        links
            .iter()
            .zip(&wires)
            .for_each(|((_, to, _), wire)| wire.conditions().target = network.address(to));
        (network, wires)
    }

    pub fn wired_chain(nodes: &str) -> (Self, [Wire; 2]) {
        Self::wired(nodes, [("branch", "hub", ""), ("hq", "hub", "")])
    }
}
