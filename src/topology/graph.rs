//! Draws a network as SVG, in columns by distance from one of its ends. Many nodes with the same
//! neighbours, such as a hub's spokes, share one block of small tiles.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{LinkSettings, Topology};
use crate::model::NodeName;
use crate::soap::xml::{Tag, Writer};

const MARGIN: f64 = 8.0;
const ROW_GAP: f64 = 36.0;
const GAP: f64 = 130.0;
const BOX_HEIGHT: f64 = 48.0;
const LETTER: f64 = 8.5;
const TILE_HEIGHT: f64 = 26.0;
const TILE_LETTER: f64 = 7.0;
const TILES_IN_A_ROW: usize = 6;
const FEWEST_TILES: usize = 5;
const MOST_TILES: usize = 60;
const GREY: &str = "#7b8798";

/// How one link is drawn.
#[derive(Clone)]
pub struct Stroke {
    pub colour: &'static str,
    pub label: String,
    /// In a block, the most urgent come first.
    pub urgency: u8,
}

/// One node, or a block of them.
struct Shape<'a> {
    nodes: Vec<&'a NodeName>,
    centre: (f64, f64),
    size: (f64, f64),
}

impl<'a> Shape<'a> {
    fn of(nodes: Vec<&'a NodeName>) -> Self {
        let letters = nodes.iter().map(|node| node.as_str().len()).max().unwrap_or(0) as f64;
        let tiles = nodes.len().min(MOST_TILES);
        let size = match tiles {
            1 => ((letters * LETTER + 32.0).max(116.0), BOX_HEIGHT),
            _ => (
                (letters.max(8.0) * TILE_LETTER + 16.0) * tiles.min(TILES_IN_A_ROW) as f64 + MARGIN,
                TILE_HEIGHT * tiles.div_ceil(TILES_IN_A_ROW) as f64 + MARGIN,
            ),
        };
        Self { nodes, centre: (0.0, 0.0), size }
    }
}

/// Each shape that is joined to `start`, in the order of a walk outward, with its distance.
fn outward(joins: &BTreeSet<(usize, usize)>, start: usize) -> Vec<(usize, usize)> {
    let mut found = Vec::from([(start, 0)]);
    let mut waiting = VecDeque::from([(start, 0)]);
    let mut seen = BTreeSet::from([start]);
    while let Some((shape, distance)) = waiting.pop_front() {
        for (_, next) in joins.range((shape, 0)..(shape + 1, 0)).filter(|(_, it)| seen.insert(*it))
        {
            found.push((*next, distance + 1));
            waiting.push_back((*next, distance + 1));
        }
    }
    found
}

/// Gives each shape its centre, and returns the size of the whole.
fn arrange(shapes: &mut [Shape], joins: &BTreeSet<(usize, usize)>, first: usize) -> (f64, f64) {
    let farthest = |start| outward(joins, start).last().map_or(start, |(shape, _)| *shape);
    let walk = outward(joins, farthest(farthest(first)));
    let columns = Vec::from_iter(walk.chunk_by(|a, b| a.1 == b.1).map(|column| {
        let sizes = column.iter().map(|(shape, _)| shapes[*shape].size);
        (column, sizes.fold((0f64, 0.0), |all, it| (all.0.max(it.0), all.1 + it.1 + ROW_GAP)))
    }));
    let tallest = columns.iter().map(|(_, (_, height))| *height).fold(0.0, f64::max);
    let mut left = MARGIN;
    for (column, (width, height)) in columns {
        let mut top = (tallest - height + ROW_GAP) / 2.0;
        for (shape, _) in column {
            let Shape { centre, size, .. } = &mut shapes[*shape];
            *centre = (left + width / 2.0, top + size.1 / 2.0);
            top += size.1 + ROW_GAP;
        }
        left += width + GAP;
    }
    (left - GAP + MARGIN, tallest)
}

impl Topology {
    fn shapes(&self, marked: Option<&NodeName>) -> Vec<Shape<'_>> {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for node in self.nodes.keys() {
            let neighbours = BTreeSet::from_iter(self.neighbours(node));
            alike.entry((neighbours, marked == Some(node))).or_default().push(node);
        }
        let split = |nodes: Vec<_>| match nodes.len() {
            FEWEST_TILES.. => vec![nodes],
            _ => nodes.into_iter().map(|node| vec![node]).collect(),
        };
        alike.into_values().flat_map(split).map(Shape::of).collect()
    }

    pub fn draw(
        &self,
        marked: Option<&NodeName>,
        stroke: impl Fn(&LinkSettings) -> Stroke,
    ) -> String {
        let mut shapes = self.shapes(marked);
        let places = shapes.iter().enumerate();
        let places = BTreeMap::from_iter(
            places.flat_map(|(at, it)| it.nodes.iter().map(move |node| (*node, at))),
        );
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        let mut tiles = BTreeMap::<_, Stroke>::new();
        for link in &self.links {
            let stroke = stroke(link);
            for node in [&link.from, &link.to] {
                if tiles.get(node).is_none_or(|known| known.urgency < stroke.urgency) {
                    tiles.insert(node, stroke.clone());
                }
            }
            lines.entry((places[&link.from], places[&link.to])).or_default().push((link, stroke));
        }
        let joins = lines.keys().flat_map(|(from, to)| [(*from, *to), (*to, *from)]).collect();
        let size =
            arrange(&mut shapes, &joins, self.links.first().map_or(0, |link| places[&link.from]));
        Writer::document(|xml| {
            let svg = xml
                .tag("svg")
                .attribute("xmlns", "http://www.w3.org/2000/svg")
                .attribute("viewBox", format_args!("0 0 {} {}", size.0, size.1))
                .attribute("width", size.0)
                .attribute("height", size.1)
                .attribute("font-family", "sans-serif")
                .attribute("text-anchor", "middle");
            svg.children(|xml| {
                for ((from, to), links) in &lines {
                    draw_links(xml, links, &shapes[*from], &shapes[*to]);
                }
                for shape in &shapes {
                    match shape.nodes[..] {
                        [node] => self.draw_node(xml, node, shape, marked == Some(node)),
                        _ => draw_block(xml, shape, &tiles),
                    }
                }
            });
        })
    }

    fn draw_node(&self, xml: &mut Writer, node: &NodeName, shape: &Shape, is_marked: bool) {
        let Shape { centre: (x, y), size: (width, _), .. } = *shape;
        rectangle(xml, x - width / 2.0, y - BOX_HEIGHT / 2.0, width, BOX_HEIGHT)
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
        write_text(xml, x, y + if note.is_some() { -2.0 } else { 5.0 }, 15, "#fff", node.as_str());
        write_text(xml, x, y + 14.0, 11, "#d5deea", &note.unwrap_or_default());
    }
}

/// Each tile has the colour of its node's most urgent link.
fn draw_block(xml: &mut Writer, shape: &Shape, strokes: &BTreeMap<&NodeName, Stroke>) {
    let Shape { nodes, centre: (x, y), size: (width, height) } = shape;
    let left = x - width / 2.0;
    let top = y - height / 2.0;
    let frame = rectangle(xml, left, top, *width, *height);
    frame.attribute("rx", 9).attribute("fill", "none").attribute("stroke", GREY).empty();
    let mut tiles =
        Vec::from_iter(nodes.iter().filter_map(|node| Some((*node, strokes.get(node)?))));
    tiles.sort_by_key(|(_, stroke)| std::cmp::Reverse(stroke.urgency));
    let step = (width - MARGIN) / nodes.len().min(TILES_IN_A_ROW) as f64;
    for (index, (node, Stroke { colour, label, .. })) in tiles.iter().enumerate().take(MOST_TILES) {
        let x = left + MARGIN / 2.0 + step * (index % TILES_IN_A_ROW) as f64;
        let y = top + MARGIN / 2.0 + TILE_HEIGHT * (index / TILES_IN_A_ROW) as f64;
        let middle = x + step / 2.0;
        let baseline = y + 17.0;
        if index + 1 == MOST_TILES && tiles.len() > MOST_TILES {
            return write_text(
                xml,
                middle,
                baseline,
                12,
                GREY,
                &format!("{} more", tiles.len() - index),
            );
        }
        let tile = rectangle(xml, x + 2.0, y + 2.0, step - 4.0, TILE_HEIGHT - 4.0);
        let title = |xml: &mut Writer| xml.tag("title").text(format!("{node} {label}").trim_end());
        tile.attribute("rx", 5).attribute("fill", colour).children(title);
        write_text(xml, middle, baseline, 12, "#fff", node.as_str());
    }
}

fn rectangle<'a>(xml: &'a mut Writer, x: f64, y: f64, width: f64, height: f64) -> Tag<'a> {
    let corner = xml.tag("rect").attribute("x", x).attribute("y", y);
    corner.attribute("width", width).attribute("height", height)
}

/// All links between two shapes are one line, drawn as the most urgent. A dot marks the end that is
/// dialled. A line within a column bows out, to pass the shapes between.
fn draw_links(xml: &mut Writer, links: &[(&LinkSettings, Stroke)], from: &Shape, to: &Shape) {
    let Some((link, Stroke { colour, label, urgency })) =
        links.iter().max_by_key(|it| it.1.urgency)
    else {
        return;
    };
    let label = match (links.len(), label.split(',').next().unwrap_or_default()) {
        (1, _) => label.clone(),
        (all, _) if *urgency == 0 => format!("{all} links"),
        (all, state) => {
            format!(
                "{} of {all} {state}",
                links.iter().filter(|it| it.1.urgency == *urgency).count()
            )
        }
    };
    let side = |own: &Shape, other: &Shape| {
        own.centre.0 + own.size.0 / if other.centre.0 < own.centre.0 { -2.0 } else { 2.0 }
    };
    let start = side(from, to);
    let end = side(to, from);
    let from = from.centre;
    let to = to.centre;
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
    write_text(xml, middle.0, middle.1 - rise, 12, colour, &label);
}

fn write_text(xml: &mut Writer, x: f64, y: f64, size: u8, colour: &str, text: &str) {
    xml.tag("text")
        .attribute("x", x)
        .attribute("y", y)
        .attribute("font-size", size)
        .attribute("fill", colour)
        .text(text);
}
