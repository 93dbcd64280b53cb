//! Each row as a bar: Rondel's CPU time as a share of the best peer's.

use crate::contenders::Contender;
use crate::results::Row;

const WIDTH: f64 = 720.0;
const LINE: f64 = 17.0;
/// Where the bars begin, and the length of one that is level with its peer.
const LEFT: f64 = 150.0;
const LEVEL: f64 = 300.0;
const LONGEST: f64 = 1.4;

pub fn draw(rows: &[Row]) -> String {
    let (mut shapes, mut y) = (String::new(), 2.5 * LINE);
    for rows in rows.chunk_by(|a, b| a.group == b.group) {
        for row in rows {
            let peers = row.servers[1..].iter().filter(|it| it.server != Contender::Floor);
            let Some(best) = peers.max_by(|a, b| a.ratio.total_cmp(&b.ratio)) else { continue };
            let (ratio, length) = (best.ratio, (best.ratio.min(LONGEST) * LEVEL).round());
            let colour = if ratio <= 1.0 { "#2f7d5b" } else { "#c2452d" };
            shapes += &format!(
                "<g transform='translate({LEFT} {y})'><text x='-8' y='10' text-anchor='end'>{}</text>\
                 <rect width='{length}' height='12' fill='{colour}'/>\
                 <text x='{}' y='10'>{ratio:.2} × {}</text></g>\n",
                row.name,
                length.max(LEVEL) + 8.0,
                best.server.name(),
            );
            y += LINE;
        }
        y += LINE / 2.0;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{y}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='{LEFT}' y='22' font-weight='bold'>Rondel's CPU time as a share of the best peer's: left of the line is a win</text>\n\
         {shapes}<path d='M{} 34V{y}' stroke='black'/>\n</svg>\n",
        LEFT + LEVEL
    )
}
