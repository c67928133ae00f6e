//! Makes each HTTP request of a tower service an iteration.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::extract::MatchedPath;
use bytes::Buf;
use http_body::{Body, Frame, SizeHint};
use leakfinder_recording::Outcome;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::caller::Caller;
use crate::finder::LeakFinder;
use crate::tracked::{InRequest, within};

/// A tower layer that [tracks](LeakFinder::track) each HTTP request, with the body of its response.
///
/// It knows the route that axum has matched. A request has failed if its service gives an error or a
/// status of 400 or more. This needs the feature `tower`.
///
/// ```
/// use std::sync::Arc;
/// use axum::{Router, routing::get};
///
/// let finder = Arc::new(leakfinder::LeakFinder::new());
/// let app: Router = Router::new()
///     .route("/", get(|| async { "hello" }))
///     .layer(leakfinder::TowerLayer::new(finder.clone()));
/// ```
#[derive(Clone, Debug)]
pub struct TowerLayer {
    finder: Arc<LeakFinder>,
    caller: Caller,
}

impl TowerLayer {
    /// Feeds `finder`.
    #[track_caller]
    pub fn new(finder: Arc<LeakFinder>) -> Self {
        Self { finder, caller: Caller::here() }
    }
}

impl<S> Layer<S> for TowerLayer {
    type Service = TrackedService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        TrackedService { inner, layer: self.clone() }
    }
}

/// The service that a [`TowerLayer`] makes.
#[derive(Clone, Debug)]
pub struct TrackedService<S> {
    inner: S,
    layer: TowerLayer,
}

impl<S, In, Out> Service<http::Request<In>> for TrackedService<S>
where
    S: Service<http::Request<In>, Response = http::Response<Out>>,
    Out: Body,
{
    type Response = http::Response<TrackedBody<Out>>;
    type Error = S::Error;
    type Future = TrackedResponse<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, message: http::Request<In>) -> Self::Future {
        let route = message.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
        let mut request = self.layer.finder.engine.request(self.layer.caller, route);
        let is_head = message.method() == http::Method::HEAD;
        let future = within(&mut request, || self.inner.call(message));
        TrackedResponse { future: InRequest::new(future, request), is_head }
    }
}

pin_project! {
    /// The future of a [`TrackedService`].
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct TrackedResponse<F> {
        #[pin]
        future: InRequest<F>,
        is_head: bool,
    }
}

impl<F: Future<Output = Result<http::Response<B>, E>>, B: Body, E> Future for TrackedResponse<F> {
    type Output = Result<http::Response<TrackedBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (response, mut request) = ready!(this.future.poll_future(context));
        let bytes_left = response.as_ref().ok().and_then(declared_length);
        match &response {
            Ok(response) if response.status().as_u16() < 400 => {
                // A server does not ask such a body for its frames.
                if *this.is_head || response.body().is_end_stream() || bytes_left == Some(0) {
                    request.set_outcome(Outcome::Completed);
                }
            }
            _ => request.set_outcome(Outcome::Failed),
        }
        Poll::Ready(response.map(|response| {
            response.map(|body| TrackedBody { body: InRequest::new(body, request), bytes_left })
        }))
    }
}

fn declared_length<B: Body>(response: &http::Response<B>) -> Option<u64> {
    match response.headers().get(http::header::CONTENT_LENGTH) {
        Some(length) => length.to_str().ok()?.parse().ok(),
        None => response.body().size_hint().exact(),
    }
}

pin_project! {
    /// The body of a response. Its request ends with it.
    pub struct TrackedBody<B> {
        #[pin]
        body: InRequest<B>,
        // What is still to be sent of a declared length. At 0, hyper drops the body without a last poll.
        bytes_left: Option<u64>,
    }
}

impl<B: Body> Body for TrackedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let (mut body, bytes_left) = (this.body, this.bytes_left);
        let frame = ready!(
            body.as_mut().poll(|body| body.poll_frame(context)).unwrap_or(Poll::Ready(None))
        );
        match &frame {
            None => body.finish().set_outcome(Outcome::Completed),
            Some(Err(_)) => body.set_outcome(Outcome::Failed),
            Some(Ok(frame)) => {
                let sent = frame.data_ref().map_or(0, |data| data.remaining() as u64);
                *bytes_left = bytes_left.map(|left| left.saturating_sub(sent));
                let has_ended = body.inner().is_some_and(B::is_end_stream);
                if has_ended || frame.is_trailers() || *bytes_left == Some(0) {
                    body.set_outcome(Outcome::Completed);
                }
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.inner().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.inner().map_or(SizeHint::with_exact(0), B::size_hint)
    }
}

impl<F> fmt::Debug for TrackedResponse<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrackedResponse").finish_non_exhaustive()
    }
}

impl<B> fmt::Debug for TrackedBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrackedBody").finish_non_exhaustive()
    }
}
