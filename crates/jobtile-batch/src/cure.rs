//! Applies the changes that are certain to mend what the linter has found.

use jobtile_schedulers::directives::rule::Rule;

use crate::BatchScript;

const BYTE_ORDER_MARK: &str = "\u{feff}";

impl BatchScript {
    /// Returns the file with every certain cure applied, or `None` if there is none. A cure that overlaps an earlier
    /// one is left for the next reading, as is whatever a cure brings to light.
    pub fn cured(&self) -> Option<Vec<u8>> {
        let mut cures = Vec::new();
        for (finding, cure) in &self.findings.cures {
            if cure.span.source == self.source && !self.silence.covers(finding) {
                cures.push(cure);
            }
        }
        cures.sort_by_key(|cure| cure.span.range.start);
        cures.dedup_by_key(|cure| cure.span.range.start);

        let old = &self.source.text;
        let mut text = String::new();
        let mut copied_to = 0;
        for cure in cures {
            if cure.span.range.start >= copied_to {
                text += &old[copied_to..cure.span.range.start];
                text += &cure.text;
                copied_to = cure.span.range.end;
            }
        }
        text += &old[copied_to..];
        let bytes = self.encoded(text)?;
        (bytes != self.bytes).then_some(bytes)
    }

    /// Gives new text the file's own line ends and byte order mark, unless those are faults to cure. Returns `None` if
    /// they must stay and cannot be reproduced.
    fn encoded(&self, mut text: String) -> Option<Vec<u8>> {
        let findings = self.findings();
        let is_found = |rule: Rule| {
            findings
                .iter()
                .any(|finding| finding.rule == Some(rule.name()))
        };
        let Ok(stored) = std::str::from_utf8(&self.bytes) else {
            return is_found(Rule::ByteOrderMark).then(|| text.into_bytes());
        };
        let unmarked = stored.trim_start_matches(BYTE_ORDER_MARK);
        if unmarked != self.source.text && !is_found(Rule::Crlf) {
            if unmarked != self.source.text.replace('\n', "\r\n") {
                return None;
            }
            text = text.replace('\n', "\r\n");
        }
        if unmarked != stored && !is_found(Rule::ByteOrderMark) {
            text.insert_str(0, BYTE_ORDER_MARK);
        }
        Some(text.into_bytes())
    }
}
