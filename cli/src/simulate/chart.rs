//! Draws a replay as SVG: the load in replicas' worth against the replicas, and lateness below.

use std::ops::Range;

use berth_policy::replay::{Case, Outcome};

use super::report::Row;

const COLUMNS: usize = 440;
const X: Range<f64> = 56.0..936.0;
const COUNTS: Range<f64> = 96.0..336.0;
const LATENESS: Range<f64> = 372.0..420.0;
/// A peak is a mean over this long, or over a request's time. One second would be mostly chance.
const PEAK_SECONDS: usize = 10;
const TIME_STEPS: [usize; 14] =
    [1, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400, 172_800, 604_800];
const STYLE: &str = "text{font:12px sans-serif;fill:#444}.title{font-size:16px;fill:#111}\
    .end{text-anchor:end}.middle{text-anchor:middle}.grid{stroke:#e2e2e2}.unscored{fill:#f1f1f1}\
    .peak{fill:#b9d7ee}.mean{fill:#5b9fd1}.late{fill:#c0392b}\
    .replicas{fill:none;stroke:#d9730d;stroke-width:1.5;stroke-linejoin:round}";

/// What is drawn for a span of seconds.
#[derive(Debug, Default, PartialEq)]
struct Column {
    mean: f64,
    peak: f64,
    replicas: f64,
    late_percent: f64,
    is_unscored: bool,
}

fn columns(case: &Case, outcome: &Outcome) -> Vec<Column> {
    let (counts, Outcome { timeline, late_by_minute, .. }) = (case.arrivals.counts(), outcome);
    let requests = |span: Range<usize>| {
        let known = span.filter(|second| *second < counts.len() && case.arrivals.is_known(*second));
        known.map(|second| f64::from(counts[second])).sum::<f64>()
    };
    let window = PEAK_SECONDS.max(case.server.service.as_secs() as usize);
    let (capacity, count) = (case.server.capacity(), COLUMNS.min(counts.len()));
    let mut recent = 0.0;
    let column = |index: usize| {
        let span = index * counts.len() / count..(index + 1) * counts.len() / count;
        let (mut sum, mut peak) = (0.0, 0f64);
        for second in span.clone() {
            let gone = second.checked_sub(window).map_or(0.0, |it| requests(it..it + 1));
            recent += requests(second..second + 1) - gone;
            let load = recent / window as f64 / capacity;
            (sum, peak) = (sum + load, peak.max(load));
        }
        let in_force = |second| timeline.partition_point(|(at, _)| *at <= second) - 1;
        let changes = &timeline[in_force(span.start)..=in_force(span.end - 1)];
        let minutes = span.start / 60..span.end.div_ceil(60);
        let late: f64 = late_by_minute[minutes.clone()].iter().sum();
        let arrived = requests(minutes.start * 60..minutes.end * 60);
        Column {
            mean: sum / span.len() as f64,
            peak,
            replicas: changes.iter().map(|(_, count)| *count).max().unwrap_or(0).into(),
            late_percent: if arrived > 0.0 { (100.0 * late / arrived).min(100.0) } else { 0.0 },
            is_unscored: !case.is_scored(span.start.midpoint(span.end)),
        }
    };
    (0..count).map(column).collect()
}

/// A band of the chart, with its own scale.
struct Panel<'a> {
    columns: &'a [Column],
    y: Range<f64>,
    step: f64,
    top: f64,
}

impl<'a> Panel<'a> {
    fn new(columns: &'a [Column], y: Range<f64>, ticks: f64, of: fn(&Column) -> f64) -> Self {
        let most = columns.iter().map(of).fold(1.0, f64::max);
        let mut steps = (0..30).flat_map(|power| [1.0, 2.0, 5.0].map(|it| it * 10f64.powi(power)));
        let step = steps.find(|step| step * ticks >= most).unwrap_or(most);
        Self { columns, y, step, top: (most / step).ceil() * step }
    }

    fn height(&self, value: f64) -> f64 {
        self.y.end - (self.y.end - self.y.start) * value / self.top
    }

    fn grid(&self, unit: &str) -> String {
        let lines = (0..=(self.top / self.step).round() as u32).map(|tick| {
            let value = f64::from(tick) * self.step;
            let y = self.height(value);
            path("grid", &format!("M{} {y:.1}H{}", X.start, X.end))
                + &text("end", X.start - 8.0, y + 4.0, &format!("{value}{unit}"))
        });
        lines.collect()
    }

    /// A step for each change of value, rising from zero and returning to it if `is_area`.
    fn steps(&self, class: &str, is_area: bool, of: impl Fn(&Column) -> f64) -> String {
        let heights: Vec<_> =
            self.columns.iter().map(|it| format!("{:.1}", self.height(of(it)))).collect();
        let start = if is_area { &self.y.end.to_string() } else { &heights[0] };
        let (mut route, mut done) = (format!("M{} {start}", X.start), 0);
        for run in heights.chunk_by(|one, next| one == next) {
            done += run.len();
            route += &format!("V{}H{:.0}", run[0], across(done, heights.len()));
        }
        route.extend(is_area.then(|| format!("V{start}Z")));
        path(class, &route)
    }
}

fn across(part: usize, whole: usize) -> f64 {
    X.start + (X.end - X.start) * part as f64 / whole as f64
}

fn path(class: &str, route: &str) -> String {
    format!("<path class=\"{class}\" d=\"{route}\"/>\n")
}

fn text(class: &str, x: f64, y: f64, words: &str) -> String {
    let escaped = words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<text class=\"{class}\" x=\"{x:.0}\" y=\"{y:.0}\">{escaped}</text>\n")
}

fn time_axis(seconds: usize) -> String {
    let step = TIME_STEPS.into_iter().find(|step| step * 10 >= seconds).unwrap_or(seconds);
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (unit, name) = units.into_iter().find(|(unit, _)| step >= *unit).unwrap_or((1, "s"));
    let ticks = (0..=seconds).step_by(step).map(|second| {
        let x = across(second, seconds);
        path("grid", &format!("M{x:.0} {}v5", LATENESS.end))
            + &text("middle", x, LATENESS.end + 20.0, &format!("{}{name}", second / unit))
    });
    ticks.collect()
}

fn legend() -> String {
    let entries = [
        ("replicas", "replicas, ready or starting", 0.0),
        ("mean", "mean load, in busy replicas", 200.0),
        ("peak", "peak load", 410.0),
        ("unscored", "not scored", 510.0),
    ];
    let drawn = entries.map(|(class, words, indent)| {
        let (x, shape) =
            (X.start + indent, if class == "replicas" { "m0 5h14" } else { "h14v10h-14z" });
        path(class, &format!("M{x} 68{shape}")) + &text("", x + 20.0, 77.0, words)
    });
    drawn.concat()
}

pub fn draw(name: &str, row: &Row, case: &Case, outcome: &Outcome) -> String {
    let columns = columns(case, outcome);
    let counts = Panel::new(&columns, COUNTS, 6.0, |it| it.peak.max(it.replicas));
    let lateness = Panel::new(&columns, LATENESS, 2.0, |it| it.late_percent);
    let ([hours, idle, late], start) = (row.figures(), case.arrivals.start());
    let summary = format!("{hours} replica-hours, {idle} idle, {late} late; from {start}");
    let parts = [
        text("title", X.start, 28.0, &format!("{name}: {} ({})", row.policy(), row.settings)),
        text("", X.start, 48.0, &summary),
        legend(),
        counts.steps("unscored", true, |it| if it.is_unscored { counts.top } else { 0.0 }),
        counts.grid(""),
        counts.steps("peak", true, |it| it.peak),
        counts.steps("mean", true, |it| it.mean),
        counts.steps("replicas", false, |it| it.replicas),
        text(
            "",
            X.start,
            LATENESS.start - 8.0,
            &format!("requests that waited over {:?}", case.budget.wait),
        ),
        lateness.grid("%"),
        lateness.steps("late", true, |it| it.late_percent),
        time_axis(case.arrivals.counts().len()),
    ];
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"960\" height=\"456\" \
         viewBox=\"0 0 960 456\">\n<style>{STYLE}</style>\n\
         <rect width=\"960\" height=\"456\" fill=\"#fff\"/>\n{}</svg>\n",
        parts.concat()
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use berth_model::units::Timestamp;
    use berth_policy::replay::{Arrivals, Server};

    use super::*;

    #[test]
    fn a_brief_peak_in_a_long_replay_is_drawn_and_names_stay_text() {
        let mut load = vec![Some(1.0); 100_000];
        load[70_000..70_010].fill(Some(50.0));
        let second = Duration::from_secs(1);
        let server = Server {
            slots: 1.0,
            limit: None,
            service: second,
            startup: second,
            cpu: None,
            gpu: None,
        };
        let arrivals = Arrivals::spread(Timestamp(0), 1, &load);
        let case =
            Case { arrivals, server, budget: Default::default(), warm_up: 0, first_count: 0 };
        let mut outcome = case.replay(&Default::default());
        outcome.timeline.extend([(500, 7), (501, 1)]);
        let highest =
            |of: fn(&Column) -> f64| columns(&case, &outcome).iter().map(of).fold(0.0, f64::max);
        assert_eq!((highest(|it| it.peak), highest(|it| it.replicas)), (50.0, 7.0));

        let row = Row::new(&Default::default(), &outcome.score, &case.budget);
        let svg = draw("<a>&", &row, &case, &outcome);
        assert!(svg.contains(">&lt;a&gt;&amp;: fixed") && svg.len() < 30_000, "{svg}");
    }
}
