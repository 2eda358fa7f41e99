//! A profile as text.

use std::fmt;
use std::time::Duration;

use super::{OperationCost, Profile};

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = |cost: &OperationCost| {
            format!("{}{}", cost.operation, if cost.is_backward { " (backward)" } else { "" })
        };
        let width = self.costs.iter().map(|cost| label(cost).len()).fold(9, usize::max);
        let times = |time: Duration| {
            let share = time.div_duration_f64(self.elapsed.max(Duration::from_nanos(1)));
            format!("{:10.3} {:5.1}%", 1e3 * time.as_secs_f64(), 100.0 * share)
        };
        let megabytes = |bytes: u64| bytes as f64 / 1e6;

        writeln!(f, "{:width$}   calls         ms  share   MB taken", "operation")?;
        for cost in &self.costs {
            let (time, taken) = (times(cost.time), megabytes(cost.bytes));
            writeln!(f, "{:width$} {:7} {time} {taken:10.2}", label(cost), cost.calls)?;
        }
        let inside = self.costs.iter().map(|cost| cost.time).sum();
        writeln!(
            f,
            "{:width$} {:7} {}",
            "the rest",
            "",
            times(self.elapsed.saturating_sub(inside))
        )?;
        writeln!(f, "{:width$} {:7} {}", "total", "", times(self.elapsed))?;
        write!(f, "peak memory: {:.2} MB above the start", megabytes(self.peak_bytes))
    }
}
