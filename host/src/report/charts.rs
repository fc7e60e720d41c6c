//! The report's charts, as SVG. They hold no text of the user's: legends are in the page.

use std::error::Error;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::format::figure;
use crate::replay::HeatMap;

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
        for (line, colour) in lines.iter().zip(COLOURS) {
            chart.draw_series(LineSeries::new(line.iter().copied(), colour.stroke_width(2)))?;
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

pub fn heat_map(heat: &HeatMap) -> Drawn<String> {
    let columns = ((heat.cells.len() as f64 * 2.0).sqrt().ceil() as usize).max(10);
    let side = WIDTH as usize / columns;
    let margin = (WIDTH as usize - side * columns) / 2;
    svg((side * heat.cells.len().div_ceil(columns)) as u32, |area| {
        for (index, cell) in heat.cells.iter().enumerate() {
            let (left, top, inner) = (
                (margin + index % columns * side) as i32,
                (index / columns * side) as i32,
                (side - side.div_ceil(12)) as i32,
            );
            let style = cell.map_or(GRID.stroke_width(1), |share| heat_colour(share).filled());
            area.draw(&Rectangle::new([(left, top), (left + inner, top + inner)], style))?;
        }
        Ok(())
    })
}
