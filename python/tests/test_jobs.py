import copy
import json
import pickle
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import jobtile
import jsonschema
import pytest
import tomllib
from jobtile import _program

REPOSITORY = Path(__file__).parents[2]


def test_a_plan_has_its_ranks_and_draws_itself():
    plan = jobtile.Job(processes=5, threads_per_process=8).plan("lab.toml")
    assert (plan.processes, plan.nodes) == (5, 3)
    assert plan.ranks[1] == jobtile.Rank(1, "main", "n1", tuple(range(8, 16)), (), False, 8)
    assert plan._repr_svg_().startswith("<svg") and "5 ranks on 3 nodes" in repr(plan)


def test_values_and_text_arrive_as_they_are():
    odd = "a \"b\" 'c' \\ \n $x é \U0001f600 \x7f"
    job = jobtile.Job(command=[Path("/bin/echo"), odd], walltime=timedelta(minutes=90), queue="long")
    changed = job.replace(arguments=[odd], queue=None, environment={"A": odd, "N": 3}).to_dict()
    assert changed["command"] == ["/bin/echo", odd] and changed["arguments"] == [odd]
    assert (changed["walltime"], changed["environment"], "queue" in changed) == ("1h30m", {"A": odd, "N": "3"}, False)
    assert job.to_dict()["queue"] == "long"
    with pytest.raises(TypeError, match="object"):
        jobtile.Job(name=object())


def test_bad_input_carries_the_commands_diagnostics(folder):
    with pytest.raises(jobtile.BadInput, match="did you mean `processes`"):
        jobtile.Job(proceses=4).to_dict()
    (folder / "job.toml").write_text('command = "a"\nwalltime = 60\n')
    with pytest.raises(ValueError) as caught:
        jobtile.Job.load("job.toml").plan("lab.toml")
    (found,) = pickle.loads(pickle.dumps(caught.value)).diagnostics
    assert (found.severity, found.file, found.line) == ("error", str(folder / "job.toml"), 2)
    assert "60m" in found.hints[0]


def test_each_fix_of_a_refusal_works():
    job = jobtile.Job(processes=9, threads_per_process=8)
    with pytest.raises(jobtile.Refused) as caught:
        job.plan("lab.toml")
    assert set(caught.value.because) == {"processes", "threads_per_process"} and caught.value.fixes
    for fix in caught.value.fixes:
        assert job.replace(fix).plan("lab.toml").nodes <= 4


def test_a_batch_script_is_linted_and_translated():
    job = jobtile.Job.loads("#!/bin/bash\n#$ -pe smp 8 -hold_jid 7\nexport OMP_NUM_THREADS=8\nmpirun -np 1 ./a\n")
    assert [finding.rule for finding in job.check("lab.toml").findings] == ["stacked-threads"]
    assert job.ignore("stacked-threads").check("lab.toml").findings == ()
    with pytest.warns(jobtile.JobtileWarning, match="-hold_jid 7") as heard:
        assert "--cpus-per-task=8" in job.script("lab.toml", scheduler="slurm")
    assert heard[0].filename == __file__


def test_run_gives_the_exit_code():
    assert jobtile.Job(command=["sh", "-c", "exit 7"]).run("local") == 7


def test_the_skew_functions_give_the_commands_results():
    assert jobtile.skew.bound("ring", ranks=8, stall="5@3")["max_skew"] == 7
    slow, fast = (jobtile.skew.simulate("chain", ranks=4, steps=5, latency=ns)["max"] for ns in (10**6, 1))
    assert slow > fast
    split = jobtile.skew.balance(REPOSITORY / "examples/timings.csv", cores=40, multiple_of=8)
    assert split["cores"] == {"air": 32, "sea": 8} and "[[component]]" in split.render("toml")
    assert jobtile.skew.report(REPOSITORY / "samples/format-1/recording")["culprits"][0]["rank"] == 3
    part = jobtile.skew.report(REPOSITORY / "samples/format-1/recording", from_="200ms", to="1.2s")
    assert part["diagnoses"][0]["ranks"] == "3" and part["seconds"] == pytest.approx(1, abs=0.01)
    with pytest.raises(ValueError, match="latancy"):
        jobtile.skew.simulate("ring", ranks=2, latancy=1)


def test_a_skew_result_is_worked_out_once(folder):
    pattern = folder / "pattern.txt"
    pattern.write_text("0 1\n1 0\n")
    result = jobtile.skew.simulate(pattern, steps=3, step_time="1m30s")
    command = [_program.program(), "skew", "simulate", pattern, "--steps=3", "--step-time=90s"]
    text = subprocess.check_output(command, text=True)
    pattern.unlink()
    assert str(result) == str(copy.deepcopy(result)) == text
    assert result == json.loads(result.render("json"))
    with pytest.raises(jobtile.BadInput, match="no form as Svg"):
        result.render("svg")
    with pytest.raises(ValueError, match="none of text, json, svg"):
        result.render("pdf")
    for wrong in (-1, 1.5, "8"):
        with pytest.raises(ValueError, match="an option is wrong"):
            jobtile.skew.bound("ring", ranks=wrong)


def test_a_check_lists_its_requirements():
    job = jobtile.Job(command="true", processes=9, threads_per_process=8)
    check = job.check("lab.toml")
    statuses = {requirement.key: requirement.status for requirement in check.requirements}
    assert (check.passed, statuses["processes"], statuses["command"]) == (False, "refused", "enforced")
    assert check.findings[0].severity == "error"
    assert check.findings[0].text in str(check)


def test_replace_takes_every_plain_value():
    job = jobtile.Job(command="true")
    changed = job.replace(exclusive=True, environment={"A": 15, "B": 2**70, "C": None}).to_dict()
    assert changed["exclusive"] is True
    assert changed["environment"] == {"A": "15", "B": str(2**70)}
    assert job.replace(arguments=["{{rate}}"]).sweep(rate=[1.5]).to_dict()["sweep"] == {"rate": [1.5]}
    with pytest.raises(TypeError, match="NoneType"):
        job.replace(arguments=["a", None])


def test_the_schemas_take_the_examples_and_refuse_a_slip():
    for path in [*REPOSITORY.glob("examples/*.toml"), *REPOSITORY.glob("samples/format-1/*.toml")]:
        command = [Path(sys.executable).with_name("jobtile"), "schema", "cluster" if "cluster" in path.name else "job"]
        schema, keys = json.loads(subprocess.check_output(command)), tomllib.loads(path.read_text())
        jsonschema.validate(keys, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(keys | {"nmae": "a"}, schema)
