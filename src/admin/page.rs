//! The page's files, built into the binary.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/ask.js", SCRIPT, include_str!("page/ask.js")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/plot.js", SCRIPT, include_str!("page/plot.js")),
    ("/rules.js", SCRIPT, include_str!("page/rules.js")),
    ("/sightings.js", SCRIPT, include_str!("page/sightings.js")),
    ("/status.js", SCRIPT, include_str!("page/status.js")),
    ("/view.js", SCRIPT, include_str!("page/view.js")),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}
