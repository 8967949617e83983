//! Draws a network as SVG, in columns by distance from one of its ends.

use std::collections::{BTreeMap, VecDeque};

use super::{LinkSettings, Topology};
use crate::model::NodeName;
use crate::soap::xml::Writer;

const ROW: f64 = 84.0;
const GAP: f64 = 130.0;
const BOX_HEIGHT: f64 = 48.0;
const LETTER: f64 = 8.5;

/// How one link is drawn.
pub struct Stroke {
    pub colour: &'static str,
    pub label: String,
}

impl Topology {
    /// Each node in the order of a walk outward from `start`, with its distance.
    fn outward<'a>(&'a self, start: &'a NodeName) -> Vec<(&'a NodeName, usize)> {
        let (mut found, mut waiting) = (Vec::from([(start, 0)]), VecDeque::from([(start, 0)]));
        let mut seen = std::collections::BTreeSet::from([start]);
        while let Some((node, distance)) = waiting.pop_front() {
            for next in self.neighbours(node).filter(|next| seen.insert(*next)) {
                found.push((next, distance + 1));
                waiting.push_back((next, distance + 1));
            }
        }
        found
    }

    pub fn draw(
        &self,
        marked: Option<&NodeName>,
        stroke: impl Fn(&LinkSettings) -> Stroke,
    ) -> String {
        let first = self.links.first().map(|link| &link.from).or_else(|| self.nodes.keys().next());
        let end = first.and_then(|first| {
            self.outward(self.outward(first).last()?.0).last().map(|(node, _)| *node)
        });
        let walk = end.map(|end| self.outward(end)).unwrap_or_default();
        let columns = Vec::from_iter(walk.chunk_by(|a, b| a.1 == b.1));
        let width = walk
            .iter()
            .map(|(node, _)| node.as_str().len() as f64 * LETTER + 32.0)
            .fold(116.0, f64::max);
        let rows = columns.iter().map(|column| column.len()).max().unwrap_or(0) as f64;
        let mut centres = BTreeMap::new();
        for column in &columns {
            for (row, (node, distance)) in column.iter().enumerate() {
                let y = (row as f64 + 0.5 + (rows - column.len() as f64) / 2.0) * ROW;
                centres.insert(*node, (*distance as f64 * (width + GAP) + width / 2.0 + 8.0, y));
            }
        }
        let size = (columns.len() as f64 * (width + GAP) - GAP + 16.0, rows * ROW);
        Writer::document(|xml| {
            let svg = xml
                .tag("svg")
                .attribute("xmlns", "http://www.w3.org/2000/svg")
                .attribute("viewBox", format_args!("0 0 {} {}", size.0, size.1));
            let svg = svg
                .attribute("width", size.0)
                .attribute("height", size.1)
                .attribute("font-family", "sans-serif")
                .attribute("text-anchor", "middle");
            svg.children(|xml| {
                self.links.iter().for_each(|link| {
                    draw_link(
                        xml,
                        link,
                        (centres[&link.from], centres[&link.to]),
                        width,
                        stroke(link),
                    )
                });
                centres.iter().for_each(|(node, centre)| {
                    self.draw_node(xml, node, *centre, width, marked == Some(node))
                });
            });
        })
    }

    fn draw_node(
        &self,
        xml: &mut Writer,
        node: &NodeName,
        (x, y): (f64, f64),
        width: f64,
        is_marked: bool,
    ) {
        let frame = xml
            .tag("rect")
            .attribute("x", x - width / 2.0)
            .attribute("y", y - BOX_HEIGHT / 2.0)
            .attribute("width", width)
            .attribute("height", BOX_HEIGHT);
        frame
            .attribute("rx", 9)
            .attribute("fill", if is_marked { "#2563c9" } else { "#3c4a5e" })
            .empty();
        let settings = &self.nodes[node];
        let places = [
            (settings.queues.len(), "queue"),
            (settings.exchanges.len(), "exchange"),
            (settings.channels.len(), "channel"),
            (settings.apps.len(), "app"),
        ];
        let note = places
            .into_iter()
            .find(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}{}", if count > 1 { "s" } else { "" }));
        write_text(
            xml,
            (x, y + if note.is_some() { -2.0 } else { 5.0 }),
            (15, "#fff"),
            node.as_str(),
        );
        write_text(xml, (x, y + 14.0), (11, "#d5deea"), &note.unwrap_or_default());
    }
}

/// A dot marks the end that is dialled. A link within a column bows out, to pass the nodes between.
fn draw_link(
    xml: &mut Writer,
    link: &LinkSettings,
    (from, to): ((f64, f64), (f64, f64)),
    width: f64,
    Stroke { colour, label }: Stroke,
) {
    let side = |own: f64, other: f64| own + if other < own { -width / 2.0 } else { width / 2.0 };
    let (start, end) = (side(from.0, to.0), side(to.0, from.0));
    let middle =
        ((start + end) / 2.0 + if from.0 == to.0 { GAP / 2.0 } else { 0.0 }, (from.1 + to.1) / 2.0);
    let path = xml.tag("path").attribute(
        "d",
        format_args!("M{start} {} Q{} {} {end} {}", from.1, middle.0, middle.1, to.1),
    );
    path.attribute("fill", "none")
        .attribute("stroke", colour)
        .attribute("stroke-width", 2.5)
        .optional("stroke-dasharray", link.offline.then_some("7 5"))
        .empty();
    xml.tag("circle")
        .attribute("cx", end)
        .attribute("cy", to.1)
        .attribute("r", 6)
        .attribute("fill", colour)
        .empty();
    // High enough that a slanting line passes under the label's ends.
    let rise = 9.0 + ((to.1 - from.1).abs() / 2.0).min(20.0);
    write_text(xml, (middle.0, middle.1 - rise), (12, colour), &label);
}

fn write_text(xml: &mut Writer, (x, y): (f64, f64), (size, colour): (u8, &str), text: &str) {
    xml.tag("text")
        .attribute("x", x)
        .attribute("y", y)
        .attribute("font-size", size)
        .attribute("fill", colour)
        .text(text);
}
