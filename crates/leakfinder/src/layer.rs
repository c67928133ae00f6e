//! Takes iterations and steps from a program's `tracing` spans.

use std::sync::Arc;

use tracing::span::Id;
use tracing::{Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::caller::Caller;
use crate::checkpoint::pass;
use crate::finder::LeakFinder;

/// A `tracing` layer that watches a loop which already has spans, with no checkpoints.
///
/// Entering the span of the given name begins an iteration. Each span directly inside it is a
/// step, and what runs between those is the step of the iteration's own name. The spans must be
/// entered on one thread. This needs the feature `layer`.
///
/// ```
/// use std::sync::Arc;
/// use leakfinder::{LeakFinder, SpanLayer};
/// use tracing_subscriber::prelude::*;
///
/// let finder = Arc::new(LeakFinder::new());
/// let subscriber = tracing_subscriber::registry().with(SpanLayer::new(finder.clone(), "batch"));
/// tracing::subscriber::with_default(subscriber, || {
///     for _ in 0..100 {
///         let _batch = tracing::info_span!("batch").entered();
///         tracing::info_span!("forward").in_scope(|| { /* … */ });
///         tracing::info_span!("backward").in_scope(|| { /* … */ });
///     }
/// });
/// assert_eq!(finder.report().findings().iterations, 100);
/// ```
#[derive(Debug)]
pub struct SpanLayer {
    finder: Arc<LeakFinder>,
    iteration: String,
}

impl SpanLayer {
    /// Feeds `finder`, with one iteration for each span named `iteration`.
    pub fn new(finder: Arc<LeakFinder>, iteration: impl Into<String>) -> Self {
        Self { finder, iteration: iteration.into() }
    }

    /// A span's metadata, and that of its parent if that is an iteration.
    fn look_up<S>(&self, id: &Id, context: &Context<'_, S>) -> Option<Spans>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let span = context.span(id)?;
        let parent = span.parent().map(|parent| parent.metadata());
        Some((span.metadata(), parent.filter(|parent| parent.name() == self.iteration)))
    }
}

type Spans = (&'static Metadata<'static>, Option<&'static Metadata<'static>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanLayer {
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        match self.look_up(id, &context) {
            Some((_, Some(iteration))) => end_step(iteration),
            Some((span, None)) if span.name() == self.iteration => {
                self.finder.next_iteration_at(caller(span))
            }
            _ => {}
        }
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        match self.look_up(id, &context) {
            Some((span, parent)) if parent.is_some() || span.name() == self.iteration => {
                end_step(span)
            }
            _ => {}
        }
    }
}

fn end_step(span: &'static Metadata<'static>) {
    pass(&caller(span), span.name(), &[]);
}

fn caller(span: &'static Metadata<'static>) -> Caller {
    Caller {
        file: span.file().unwrap_or_default(),
        line: span.line().unwrap_or(0),
        module: span.module_path().unwrap_or_default(),
        ..Caller::default()
    }
}
