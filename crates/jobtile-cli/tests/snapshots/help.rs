//! The help of every command.

use crate::transcript::Transcript;

/// Follows the list of commands in the help, so that a new one cannot go without a snapshot.
fn check_help(words: &[&str]) {
    let line = [words, &["--help"]].concat();
    let mut transcript = Transcript::new();
    let name = [&["jobtile"], words].concat().join("-");
    transcript.run(&line.join(" ")).check("help", &name);

    let help = transcript.sandbox.jobtile(&line).stdout;
    let Some((_, list)) = help.split_once("Commands:\n") else {
        return;
    };
    for entry in list.lines().take_while(|entry| !entry.is_empty()) {
        let command = entry.split_whitespace().next().unwrap();
        if command != "help" {
            check_help(&[words, &[command]].concat());
        }
    }
}

#[test]
fn every_command() {
    check_help(&[]);
}
