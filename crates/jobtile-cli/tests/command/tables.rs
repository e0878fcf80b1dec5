//! Tables mean what they say.

use crate::support::{Done, Sandbox};

fn members(table: &str) -> Done {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", table);
    sandbox.run("command = ['printf', '[%s|%s]', '{{a}}', '{{b}}']\nsweep.rows = 'rows.csv'")
}

#[test]
fn cells_reach_the_job_as_typed() {
    for (table, printed) in [
        ("a,b\nx,3.10\ny,007\n", "[x|3.10][y|007]"),
        ("a,b\n x , \", \"\ny,\" \"\n", "[x|, ][y| ]"),
        ("a,b\nx,p;q\ny,r;s\n", "[x|p;q][y|r;s]"),
        ("a,b\nx,p|q\ny,r\ts\n", "[x|p|q][y|r\ts]"),
        ("Runs, March\na;b\nx;p,q\ny;r,s\n", "[x|p,q][y|r,s]"),
        (
            "a,b\n\"#fff\",\"5\"\" disk\"\nx,\"two\nlines\"\ny,5\" disk",
            "[#fff|5\" disk][x|two\nlines][y|5\" disk]",
        ),
        ("# a,b\n1,2\n", "[1|2]"),
        (
            "a,b\nmin,1\nmax,1\nsum,5\n\"total\",9\n",
            "[min|1][max|1][sum|5][total|9]",
        ),
        ("a,b\nx,auto\ny,2\n", "[x|auto][y|2]"),
    ] {
        let done = members(table).exits(0);
        assert_eq!(
            (done.stdout.as_str(), done.stderr.as_str()),
            (printed, ""),
            "{table}"
        );
    }
}

#[test]
fn rows_that_are_no_data_are_left_out_with_a_warning() {
    for (table, words) in [
        ("a,b\nx,1\ny,2\nTotal,3\n", "total"),
        ("a,b\n\"x\",1\n\"y\",2\n,\n\"Grand total:\",3.0\n", "total"),
        ("a,b\n,ms\nx,1\ny,2\n", "units"),
        ("a,b\nname,[K]\nx,1\ny,2\n", "units"),
        (
            "# made by hand, \"today\na,b\nx,1\n#z,\"9\ny,2\n",
            "comment",
        ),
        ("a,b\nx,1\ny,2\nSource: the lab,\n", "comment"),
        ("a,b\nx,1\n\u{feff}a,b\ny,2\n", "header"),
    ] {
        assert_eq!(
            members(table)
                .exits(0)
                .says(words)
                .says("is left out")
                .stdout,
            "[x|1][y|2]",
            "{table}"
        );
    }
}

#[test]
fn a_row_in_doubt_is_refused_at_its_line() {
    for (table, place) in [
        ("a,b\nx,1\ny,\"open\nz,3\n", "rows.csv:3:3"),
        ("a,b\nx,\"open\ny,\"closed\"\n", "rows.csv:2:3"),
        ("a,b\nx,1\ny,2\n,3\n", "rows.csv:4:"),
        ("a,b\nx,1\ny,3\nMean,2\n", "rows.csv:4:"),
        ("a,b\nx,1\ny,2\nTotal,9\n", "rows.csv:4:"),
        ("a,b\n1,10\n2,20\n4,40\n7,70\n", "rows.csv:5:"),
    ] {
        members(table).exits(125).says(place);
    }
}

#[test]
fn a_sweeps_numbers_keep_their_spelling_by_every_route() {
    let sandbox = Sandbox::new();
    let wanted = "3.10 1e-3 0.5 0x10 1000 ";
    let command = "command = ['printf', '%s ', '{{v}}']";
    let values = "[3.10, 1e-3, 0.5, 0x10, 1_000]";
    sandbox
        .complete(&format!("{command}\nsweep.v = {values}"))
        .exits(0);
    assert_eq!(sandbox.jobtile(&["logs", "j1"]).stdout, wanted);
    assert_eq!(
        sandbox
            .jobtile(&["run", "job.toml", "--set", &format!("sweep.v={values}")])
            .stdout,
        wanted
    );
    assert_eq!(
        sandbox
            .run(r#"{"command": "echo {{v}}", "sweep": {"rows": [{"v": 3.10}]}}"#)
            .stdout,
        "3.10\n"
    );
}

#[test]
fn timings_with_totals_and_units_give_the_clean_tables_split() {
    let sandbox = Sandbox::new();
    let balance = |table: &str| {
        sandbox.write("t.csv", table);
        sandbox
            .jobtile(&[
                "skew",
                "balance",
                "t.csv",
                "sizes.csv",
                "--cores",
                "8",
                "--measured-on",
                "4",
            ])
            .exits(0)
    };
    let (header, rows) = (
        "step,air_compute,sea_compute\n",
        "1,2.0,1.0\n2,2.5,1.5\n3,2.0,1.0\n",
    );
    sandbox.write(
        "sizes.csv",
        "component,cores,seconds\nair,2,4\nair,4,2\nair,8,1\nsea,2,2\nsea,4,1\nsea,8,0.5\n",
    );
    let clean = balance(&format!("{header}{rows}")).stdout;
    let saved = format!("{header},s,s\n{rows}# warm\n{header}Total,6.5,3.5\n");
    assert_eq!(balance(&saved).says("units").says("total").stdout, clean);
}
