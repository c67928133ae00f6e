//! Ways of keeping an item for good, each with the line to change.

use std::collections::{BTreeMap, BinaryHeap, HashMap, LinkedList, VecDeque};
use std::hint::black_box;
use std::sync::{Arc, Mutex, mpsc};

use candle_core::{DType, Device, Tensor, Var};

/// What a loop makes and may keep. Others can share it.
pub(crate) type Item = Arc<Vec<Vec<u8>>>;
/// The line that keeps, and what takes an item in under a key of its own.
pub(crate) type Holder = (u32, Box<dyn FnMut(u64, Item) + Send>);

pub(crate) const FILE: &str = "holders.rs";

/// Gives a closure with the line on which it is written. Using that line at its end keeps the
/// optimiser from merging it with its like, or from leaving it by a tail call.
macro_rules! here {
    (|$key:tt, $item:ident| $keep:expr) => {
        (
            line!(),
            Box::new(move |$key: u64, $item: Item| {
                $keep;
                black_box(line!());
            }),
        )
    };
}

/// A holder's name, and what makes one.
type Way = (&'static str, fn() -> Holder);

pub(crate) const HOLDERS: [Way; 20] = [
    ("Vec", || {
        let mut items = Vec::new();
        here!(|_, item| items.push(item))
    }),
    ("reserved Vec", || {
        let mut items = Vec::with_capacity(4096);
        here!(|_, item| items.push(item))
    }),
    ("VecDeque", || {
        let mut items = VecDeque::new();
        here!(|_, item| items.push_front(item))
    }),
    ("LinkedList", || {
        let mut items = LinkedList::new();
        here!(|_, item| items.push_back(item))
    }),
    ("BinaryHeap", || {
        let mut items = BinaryHeap::new();
        here!(|key, item| items.push((key, item)))
    }),
    ("HashMap", || {
        let mut items = HashMap::new();
        here!(|key, item| drop(items.insert(key, item)))
    }),
    ("BTreeMap", || {
        let mut items = BTreeMap::new();
        here!(|key, item| drop(items.insert(key, item)))
    }),
    ("map of Vecs", || {
        let mut items = HashMap::<u64, Vec<Item>>::new();
        here!(|key, item| items.entry(key % 5).or_default().push(item))
    }),
    ("static Vec", || {
        static ITEMS: Mutex<Vec<Item>> = Mutex::new(Vec::new());
        here!(|_, item| ITEMS.lock().unwrap().push(item))
    }),
    ("static tree", || {
        static ITEMS: Mutex<BTreeMap<u64, Item>> = Mutex::new(BTreeMap::new());
        here!(|key, item| drop(ITEMS.lock().unwrap().insert(key, item)))
    }),
    ("unread channel", || {
        let channel = Box::new(mpsc::channel());
        here!(|_, item| black_box(&channel).0.send(item).unwrap())
    }),
    ("slow consumer", slow_consumer),
    ("chain of parents", chain_of_parents),
    ("other thread", other_thread),
    ("String", || {
        let (mut log, text) = (String::new(), "x".repeat(1 << 20));
        here!(|_, item| log.push_str(&text[..bytes(&item)]))
    }),
    ("copied buffer", || {
        let mut all = Vec::new();
        here!(|_, item| all = [&all[..], &item.concat()].concat())
    }),
    ("copies", || {
        let mut copies = Vec::new();
        here!(|_, item| copies.push(item.concat()))
    }),
    ("tensors with graphs", || {
        let mut losses = Vec::new();
        here!(|_, item| losses.push(loss(&item)))
    }),
    ("sum of losses", || {
        let mut sum = Tensor::new(0f32, &Device::Cpu).unwrap();
        here!(|_, item| sum = (&sum + loss(&item)).unwrap())
    }),
    ("cycle", cycle),
];

pub(crate) fn bytes(item: &Item) -> usize {
    item.iter().map(Vec::len).sum()
}

/// A scalar whose graph holds as many bytes as the item.
fn loss(item: &Item) -> Tensor {
    let weights = Var::zeros(bytes(item) / 4 + 1, DType::F32, &Device::Cpu).unwrap();
    weights.mean_all().unwrap()
}

/// Takes each item twice, and gives one up.
fn slow_consumer() -> Holder {
    let mut queue = VecDeque::new();
    let line = line!() + 3;
    let keep = move |_, item: Item| {
        for _ in 0..2 {
            queue.push_back(item.concat());
        }
        queue.pop_front();
    };
    (line, Box::new(keep))
}

fn chain_of_parents() -> Holder {
    struct Node(#[expect(dead_code, reason = "it only owns")] (Item, Option<Arc<Node>>));
    // Dropping a long chain would overflow the stack.
    let latest = Box::leak(Box::new(None));
    here!(|_, item| *latest = Some(Arc::new(Node((item, latest.take())))))
}

fn other_thread() -> Holder {
    let ((send, items), (confirm, taken)) = (mpsc::sync_channel(0), mpsc::sync_channel(0));
    let (mut kept, line) = (Vec::new(), line!() + 3);
    std::thread::spawn(move || {
        for item in items {
            kept.push(item);
            _ = confirm.send(());
        }
    });
    (line, Box::new(move |_, item| _ = (send.send(item), taken.recv())))
}

fn cycle() -> Holder {
    struct Node(Mutex<Option<(Item, Arc<Node>)>>);
    let line = line!() + 2;
    let keep = |_, item| {
        let node = Arc::new(Node(Mutex::new(None)));
        *node.0.lock().unwrap() = Some((item, Arc::clone(&node)));
    };
    (line, Box::new(keep))
}
