//! What stands before a document's root.

use quick_xml::events::Event;

/// Without its XML declaration, which may name another encoding than the one that it is served in,
/// and without its DOCTYPE, so that nobody expands or fetches an entity. Lines keep their numbers.
pub fn without_declarations(text: &str) -> String {
    let mut reader = quick_xml::Reader::from_str(text);
    let mut kept = String::new();
    let mut done = 0;
    while let Ok(
        event @ (Event::Decl(_)
        | Event::DocType(_)
        | Event::Comment(_)
        | Event::PI(_)
        | Event::Text(_)),
    ) = reader.read_event()
    {
        let end = reader.buffer_position() as usize;
        let Some(piece) = text.get(done..end) else { break };
        match event {
            Event::Decl(_) | Event::DocType(_) => kept.extend(piece.matches('\n')),
            _ => kept += piece,
        }
        done = end;
    }
    kept + &text[done..]
}
