//! A mock service that notes every request. Like a real one, it refuses a probe unless told otherwise.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::{Http, free_port, text_of, until};

type Behaviour = dyn Fn(&Http) -> Option<Http> + Send + Sync;

pub struct Service {
    pub address: String,
    requests: Arc<Mutex<Vec<Http>>>,
    /// While it is set, everything gets this answer and nothing runs.
    front: Arc<Mutex<Option<Http>>>,
}

fn is_probe(request: &Http) -> bool {
    request.start.starts_with("OPTIONS") || request.header("Content-Length") == Some("0")
}

impl Service {
    /// It has an address, and refuses connections until it opens.
    pub fn closed() -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        Self { address, requests: Arc::default(), front: Arc::default() }
    }

    /// Puts a gateway or a maintenance page before it, or with `None` takes that away.
    pub fn hide_behind(&self, answer: Option<Http>) {
        *self.front.lock().unwrap() = answer;
    }

    pub fn start(answer: impl Fn(&Http) -> Http + Send + Sync + 'static) -> Self {
        let service = Self::closed();
        service.open(move |request| Some(answer(request)));
        service
    }

    pub fn accepting() -> Self {
        Self::start(|_| Http::answer(202, ""))
    }

    pub fn echoing() -> Self {
        Self::start(|request| Http::answer(200, request.body.clone()))
    }

    /// Where `answer` gives `None`, the connection is dropped.
    pub fn open(&self, answer: impl Fn(&Http) -> Option<Http> + Send + Sync + 'static) {
        self.open_through(|stream| stream, answer);
    }

    pub fn open_through<S: Read + Write + Send + 'static>(
        &self,
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
        answer: impl Fn(&Http) -> Option<Http> + Send + Sync + 'static,
    ) {
        let listener = TcpListener::bind(&self.address).unwrap();
        let (requests, answer): (_, Arc<Behaviour>) = (self.requests.clone(), Arc::new(answer));
        let front = self.front.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, answer, front) = (requests.clone(), answer.clone(), front.clone());
                let mut stream = BufReader::new(wrap(stream));
                std::thread::spawn(move || {
                    loop {
                        let request = Http::read(&mut stream).ok()?;
                        let front = front.lock().unwrap().clone();
                        requests.lock().unwrap().push(request.clone());
                        let answer = match front {
                            Some(answer) => answer,
                            None if is_probe(&request) => Http::answer(400, ""),
                            None => answer(&request)?,
                        };
                        stream.get_mut().write_all(&answer.to_bytes()).ok()?;
                        if request.header("Connection") == Some("close") {
                            return Some(());
                        }
                    }
                });
            }
        });
    }

    /// It has each connection, once the request's head has been read, and knows the body's length.
    pub fn by_hand(
        serve: impl Fn(&mut BufReader<TcpStream>, &str, usize) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (service, serve) = (Self::closed(), Arc::new(serve));
        let (listener, requests) =
            (TcpListener::bind(&service.address).unwrap(), service.requests.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, serve, mut stream) =
                    (requests.clone(), serve.clone(), BufReader::new(stream));
                std::thread::spawn(move || {
                    let head = Http::read_head(&mut stream)?;
                    requests.lock().unwrap().push(head.clone());
                    if is_probe(&head) {
                        let refusal = Http::answer(400, "").with("Connection", "close");
                        return stream.get_mut().write_all(&refusal.to_bytes());
                    }
                    serve(
                        &mut stream,
                        &head.path()[1..],
                        head.header("Content-Length").map_or(0, |it| it.parse().unwrap()),
                    )
                });
            }
        });
        service
    }

    /// The topology of a queue on `hq` that is pushed to the path of its own name, open for more keys.
    pub fn queue_named(&self, name: &str) -> String {
        format!("[nodes.hq.queues.{name}]\ndeliver = 'http://{}/{name}'\n", self.address)
    }

    pub fn posts_to(&self, name: &str) -> Vec<Http> {
        self.posts().into_iter().filter(|request| request.path()[1..] == *name).collect()
    }

    pub fn url(&self) -> String {
        format!("http://{}/service", self.address)
    }

    /// The topology of a queue `orders@hq` that is pushed to it, open for more keys.
    pub fn queue(&self) -> String {
        format!("[nodes.hq.queues.orders]\ndeliver = \"{}\"\n", self.url())
    }

    pub fn requests(&self) -> Vec<Http> {
        self.requests.lock().unwrap().clone()
    }

    pub fn posts(&self) -> Vec<Http> {
        let is_push = |request: &Http| request.start.starts_with("POST") && !is_probe(request);
        self.requests().into_iter().filter(is_push).collect()
    }

    pub fn probes(&self) -> Vec<Http> {
        self.requests().into_iter().filter(is_probe).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Http> {
        until(&format!("the service has {count} requests"), || self.posts().len() >= count);
        self.posts()
    }

    #[track_caller]
    pub fn wait_for_notes(&self, count: usize) -> Vec<String> {
        self.wait_for(count).iter().map(|request| text_of(&request.body, "note")).collect()
    }
}
