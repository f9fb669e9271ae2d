//! The HTML. Nothing that a visitor typed goes into it.

use uuid::Uuid;

use super::store::Product;

pub fn product(Product { stock, renders }: Product) -> String {
    page(&format!(
        r#"<p>A copper kettle. {stock} left.</p>
<p><a href="/order">Order one</a>, or see <a href="/teas">our teas</a></p>
<p><small>This is rendering {renders} of the page. It is cached until the next order.</small></p>"#
    ))
}

pub fn form(key: Uuid) -> String {
    page(&format!(
        r#"<form method="post" action="/order">
<input type="hidden" name="key" value="{key}">
<label>Kettles <input type="number" name="units" value="1" min="1" max="5" required></label>
<button>Order</button>
</form>
<p><small>Click twice, or reload the answer: you get one order.</small></p>"#
    ))
}

pub fn list(items: impl Iterator<Item = String>) -> String {
    let items: Vec<_> = items.map(|item| format!("<li>{item}</li>")).collect();
    page(&format!(r#"<ul>{}</ul><p><a href="/">Back to the shop</a></p>"#, items.concat()))
}

pub fn notice(text: &str) -> String {
    page(&format!(r#"<p>{text}</p><p><a href="/">Back to the shop</a></p>"#))
}

fn page(content: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>The kettle shop</title>
<body style="font-family: system-ui; max-width: 32rem; margin: 3rem auto; padding: 0 1rem">
<h1>The kettle shop</h1>
{content}
</body>
</html>
"#
    )
}
