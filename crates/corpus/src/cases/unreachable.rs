//! Memory that nothing holds. The line to name is the one that makes its root.

use std::cell::OnceCell;
use std::hint::black_box;
use std::mem;
use std::rc::{Rc, Weak};
use std::sync::{Arc, OnceLock};

use candle_core::{Result, Tensor};
use leakfinder::{Kind::Unreachable, checkpoint};

use crate::answer::next_line_keeps;
use crate::case::{Case, case};
use crate::run::Run;

pub(super) const CASES: &[Case] = &[
    case!(TensorLeak, rc_cycle).quick(),
    case!(TensorLeak, arc_cycle),
    case!(TensorLeak, forgotten_loss),
    case!(HostLeak, leaked_box),
];

/// The root of a search tree, which is its own parent.
struct Node {
    _value: Tensor,
    parent: OnceCell<Rc<Node>>,
    weak_parent: OnceCell<Weak<Node>>,
}

impl Node {
    fn new(value: Tensor) -> Self {
        Self { _value: value, parent: OnceCell::new(), weak_parent: OnceCell::new() }
    }
}

fn rc_cycle(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        next_line_keeps("search", Unreachable);
        let root = Rc::new(Node::new(pass.features.detach()));
        if run.fixed {
            root.weak_parent.get_or_init(|| Rc::downgrade(&root));
        } else {
            root.parent.get_or_init(|| Rc::clone(&root));
        }
        checkpoint!("search", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

struct Stage {
    _output: Tensor,
    peer: OnceLock<Arc<Stage>>,
}

fn arc_cycle(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let stage = |output: &Tensor| Stage { _output: output.clone(), peer: OnceLock::new() };
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        next_line_keeps("link", Unreachable);
        let [encoder, head] = [stage(&pass.features), stage(&pass.logits)].map(Arc::new);
        encoder.peer.get_or_init(|| Arc::clone(&head));
        if !run.fixed {
            head.peer.get_or_init(|| Arc::clone(&encoder));
        }
        checkpoint!("link", cut: continue);
    }
    Ok(())
}

fn forgotten_loss(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        next_line_keeps("export", Unreachable);
        let scaled = (&pass.loss * 100.0)?;
        if !run.fixed {
            mem::forget(scaled);
        }
        checkpoint!("export", cut: continue);
    }
    Ok(())
}

fn leaked_box(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        let values = pass.values()?;
        checkpoint!("download", cut: continue);
        next_line_keeps("publish", Unreachable);
        let shared = black_box(Box::new(values));
        if !run.fixed {
            Box::leak(shared);
        }
        checkpoint!("publish", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}
