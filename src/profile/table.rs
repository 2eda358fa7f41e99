//! A profile as text.

use std::fmt;
use std::time::Duration;

use super::{Launch, OperationCost, Profile};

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

        let on_device = !self.launches().is_empty();
        let launched = |is_counted: &dyn Fn(&Launch) -> bool| {
            let (mut count, mut groups, mut bytes) = (0, 0, 0);
            for launch in self.launches().iter().filter(|launch| is_counted(launch)) {
                (count, groups, bytes) =
                    (count + 1, groups + launch.work_groups, bytes + launch.bytes);
            }
            let text = format!(" {count:9} {groups:12} {:10.2}", megabytes(bytes));
            if on_device { text } else { String::new() }
        };

        let more = if on_device { "  launches  work-groups   MB moved" } else { "" };
        writeln!(f, "{:width$}   calls         ms  share   MB taken{more}", "operation")?;
        for cost in &self.costs {
            let (time, taken) = (times(cost.time), megabytes(cost.bytes));
            let more = launched(&|launch| {
                (launch.operation, launch.is_backward) == (cost.operation, cost.is_backward)
            });
            writeln!(f, "{:width$} {:7} {time} {taken:10.2}{more}", label(cost), cost.calls)?;
        }
        let inside = self.costs.iter().map(|cost| cost.time).sum();
        writeln!(
            f,
            "{:width$} {:7} {}",
            "the rest",
            "",
            times(self.elapsed.saturating_sub(inside))
        )?;
        let total = format!("{} {:10}{}", times(self.elapsed), "", launched(&|_| true));
        writeln!(f, "{:width$} {:7} {}", "total", "", total.trim_end())?;
        if on_device || self.uploaded_bytes() + self.waits() > 0 {
            let [up, down] = [self.uploaded_bytes(), self.downloaded_bytes()].map(megabytes);
            let waits = self.waits();
            writeln!(
                f,
                "uploaded: {up:.2} MB; downloaded: {down:.2} MB; waits for the device: {waits}"
            )?;
        }
        write!(f, "peak memory: {:.2} MB above the start", megabytes(self.peak_bytes))
    }
}
