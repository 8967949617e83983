//! Calls that are open at the same moment run side by side. Everything else keeps its order.

use std::io::Write;
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use crate::support::*;

/// An echoing service that answers nothing until it is opened.
struct Gated {
    service: Service,
    state: Arc<Mutex<GateState>>,
}

#[derive(Default)]
struct GateState {
    is_open: bool,
    in_hand: usize,
    most_in_hand: usize,
}

impl Gated {
    fn start() -> Self {
        let state = Arc::<Mutex<GateState>>::default();
        let shared = state.clone();
        let service = Service::start(move |request| {
            {
                let mut state = shared.lock().unwrap();
                state.in_hand += 1;
                state.most_in_hand = state.most_in_hand.max(state.in_hand);
            }
            until("the gate opens", || shared.lock().unwrap().is_open);
            shared.lock().unwrap().in_hand -= 1;
            Http::answer(200, request.body.clone())
        });
        Self { service, state }
    }

    fn open_when_queued(&self, network: &Network, count: u64) {
        until("all are queued", || network.depth("hq", "orders") == count);
        self.state.lock().unwrap().is_open = true;
    }

    fn most_in_hand(&self) -> usize {
        self.state.lock().unwrap().most_in_hand
    }
}

/// Says how many of `callers` calls the service had at once. It waits for `expected` of them.
fn most_at_once(keys: &str, callers: u64, expected: usize) -> usize {
    let gated = Gated::start();
    let network = &Network::chain(&(gated.service.queue() + keys));
    std::thread::scope(|scope| {
        for number in 0..callers {
            scope.spawn(move || assert_eq!(network.call(note(number)).text(), note(number)));
        }
        gated.service.wait_for(expected);
        gated.open_when_queued(network, callers);
    });
    assert_eq!(gated.service.posts().len() as u64, callers);
    gated.most_in_hand()
}

#[test]
fn sixteen_calls_run_at_once_unless_concurrency_is_set() {
    assert_eq!(most_at_once("", 24, 16), 16);
    assert_eq!(most_at_once("concurrency = 1", 6, 1), 1);
    assert_eq!(most_at_once("concurrency = 3", 6, 3), 3);
}

/// Lets `first` begin, makes a call while the service has that, and checks that the call waited.
fn assert_a_call_waits_for(first: impl FnOnce(&Network, &Service)) {
    let gated = Gated::start();
    let network = Network::chain(&gated.service.queue());
    first(&network, &gated.service);
    gated.service.wait_for(1);
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(network.call(note("second")).status(), 200));
        gated.open_when_queued(&network, 2);
    });
    assert_eq!(gated.service.wait_for_notes(2), ["first", "second"]);
    assert_eq!(gated.most_in_hand(), 1);
}

#[test]
fn a_call_waits_for_an_earlier_one_way_message() {
    assert_a_call_waits_for(|network, _| drop(network.send(note("first"))));
}

#[test]
fn a_call_waits_for_one_that_has_timed_out() {
    assert_a_call_waits_for(|network, _| {
        let call = Http::post("/call/hq/orders?wait=50ms", note("first"));
        assert_eq!(network.ask("branch", call).status(), 500);
    });
}

#[test]
fn a_call_waits_for_one_whose_caller_has_hung_up() {
    assert_a_call_waits_for(|network, service| {
        let mut caller = TcpStream::connect(network.address("branch")).unwrap();
        let call = Http::post("/call/hq/orders", note("first")).with("Host", "127.0.0.1");
        caller.write_all(&call.to_bytes()).unwrap();
        service.wait_for(1);
        drop(caller);
        until("the node has noticed", || network.log("branch").contains("the caller has hung up"));
    });
}

#[test]
fn a_one_way_message_waits_for_the_calls_before_it_and_holds_up_those_behind_it() {
    let gated = Gated::start();
    let network = &Network::chain(&gated.service.queue());
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| network.call(note("before")));
        }
        gated.service.wait_for(2);
        network.send(note("one-way"));
        scope.spawn(|| network.call(note("behind")));
        gated.open_when_queued(network, 4);
    });
    assert_eq!(gated.service.wait_for_notes(4), ["before", "before", "one-way", "behind"]);
    assert_eq!(gated.most_in_hand(), 2);
}

#[test]
fn a_kill_leaves_each_running_call_in_doubt_and_runs_none_again() {
    let gated = Gated::start();
    let network = &Network::chain(&gated.service.queue());
    std::thread::scope(|scope| {
        for number in 0..5 {
            scope.spawn(move || {
                assert_has(network.call(note(number)).text(), "execution=\"possible\"");
            });
        }
        gated.service.wait_for(5);
        network.restart("hq");
    });
    gated.open_when_queued(network, 0);
    assert_eq!(network.call(note("next")).status(), 200);
    assert_eq!(gated.service.posts().len(), 6);
}

#[test]
fn replies_that_are_signed_together_each_reach_their_own_requester() {
    let gated = Gated::start();
    let pushed = format!("deliver = '{}'\ndeliver_as = 'billing'", gated.service.url());
    let topology = protected_orders("sign-encrypt") + &pushed;
    let network = &Network::plan_chain(&topology).with_keys().started();
    std::thread::scope(|scope| {
        for (number, caller) in ["shop@branch", "kiosk@branch"].repeat(8).into_iter().enumerate() {
            scope.spawn(move || {
                let text = note(format!("{number} for {caller}"));
                let reply = network.ask_as(caller, Http::post("/call/hq/orders", text.clone()));
                assert_eq!(reply.text(), text);
            });
        }
        gated.service.wait_for(16);
        gated.open_when_queued(network, 16);
    });
    assert!(!reveals(&network.disk("branch"), "for kiosk@branch"));
}
