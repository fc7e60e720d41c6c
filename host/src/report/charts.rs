//! The report's charts, as SVG. They hold no text of the user's: legends are in the page.

use std::error::Error;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::format::figure;

type Drawn<T = ()> = Result<T, Box<dyn Error>>;

/// A palette based on Okabe and Ito's, whose colours stay distinct for colour-blind readers.
pub const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(120, 94, 240),
    RGBColor(110, 110, 110),
];
const INK: RGBColor = RGBColor(90, 100, 112);
const GRID: RGBColor = RGBColor(228, 232, 237);
/// Charts are narrow, so that their text stays readable when they shrink to a phone's width.
const WIDTH: u32 = 480;

pub fn css(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn svg(height: u32, draw: impl FnOnce(&DrawingArea<SVGBackend, Shift>) -> Drawn) -> Drawn<String> {
    let mut text = String::new();
    let area = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
    draw(&area)?;
    area.present()?;
    drop(area);
    Ok(text)
}

/// Draws one line for each list of points, in the order of [`COLOURS`]. The y axis reaches at least
/// `least_top`.
pub fn lines(
    lines: &[Vec<(f64, f64)>],
    x_title: &str,
    y_title: &str,
    least_top: f64,
) -> Drawn<String> {
    let points = || lines.iter().flatten();
    let (right, top) = (
        points().map(|point| point.0).fold(1e-9, f64::max),
        points().map(|point| point.1).fold(least_top, f64::max),
    );
    svg(290, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(12)
            .margin_right(20)
            .x_label_area_size(46)
            .y_label_area_size(62)
            .build_cartesian_2d(0.0..right, 0.0..top * 1.02)?;
        let (text, label) =
            (("sans-serif", 17).into_font().color(&INK), |value: &f64| short(*value));
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(7)
            .y_labels(6)
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(text);
        mesh.x_desc(x_title)
            .y_desc(y_title)
            .x_label_formatter(&label)
            .y_label_formatter(&label)
            .draw()?;
        // A line that later ones would hide is drawn wider, so that it shows on both sides of them.
        let coincide = |a: &[(f64, f64)], b: &[(f64, f64)]| {
            let close = a.iter().zip(b).filter(|(a, b)| {
                (a.0 - b.0).abs() < 0.01 * right && (a.1 - b.1).abs() < 0.005 * top
            });
            10 * close.count() >= 9 * a.len()
        };
        for (index, (line, colour)) in lines.iter().zip(COLOURS).enumerate() {
            let hiding =
                lines[index + 1..].iter().filter(|later| coincide(line, later)).count() as u32;
            chart.draw_series(LineSeries::new(
                line.iter().copied(),
                colour.stroke_width(2 + 2 * hiding),
            ))?;
        }
        Ok(())
    })
}

/// A label that fits beside an axis.
fn short(value: f64) -> String {
    match value {
        1e6.. => format!("{}M", figure(value / 1e6)),
        1e4.. => format!("{}k", figure(value / 1e3)),
        _ => ((value * 1e6).round() / 1e6).to_string(),
    }
}

/// From nearly white for an idle node to deep blue for a full one.
pub fn heat_colour(share: f64) -> RGBColor {
    let blend = |idle: f64, full: f64| (idle + (full - idle) * share.clamp(0.0, 1.0)) as u8;
    RGBColor(blend(226.0, 8.0), blend(239.0, 69.0), blend(249.0, 130.0))
}
