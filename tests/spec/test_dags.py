"""Dependencies between tasks, in files and in Python."""

import pytest

from anysky.errors import InvalidInputError
from anysky.spec.dependencies import parents_of
from anysky.spec.problems import Report
from anysky.spec.sdk import Dag, OptimizeTarget, Resources, Task
from anysky.spec.task_file import parse_task_file


def shape(dag):
    specs = dag._to_specs()
    return list(zip([spec.name for spec in specs], parents_of(specs, dag._to_header()), strict=True))


def file_of(*documents):
    return "\n---\n".join(documents)


@pytest.mark.parametrize(
    ("documents", "expected"),
    [
        (["name: job", "name: a", "name: b", "name: c"], [("a", ()), ("b", (0,)), ("c", (1,))]),
        (["name: job", "name: a", "{name: b, depends_on: []}"], [("a", ()), ("b", ())]),
        (["{name: job, execution: parallel}", "name: a", "name: b"], [("a", ()), ("b", ())]),
        (
            ["{name: d, depends_on: [c, b, c]}", "{name: b, depends_on: a}", "name: a", "name: c"],
            [("a", ()), ("b", (0,)), ("c", ()), ("d", (1, 2))],
        ),
    ],
)
def test_a_file_gives_its_tasks_in_order_and_survives_a_dump(documents, expected):
    dag = Dag.from_yaml_str(file_of(*documents))
    again = Dag.from_yaml_str(dag.to_yaml_str())
    assert shape(dag) == expected
    assert (again._to_specs(), again._to_header()) == (dag._to_specs(), dag._to_header())


@pytest.mark.parametrize(
    ("documents", "place", "message"),
    [
        (["name: j", "name: train", "name: b\ndepends_on: [trian]"], (6, 14), "Did you mean 'train'?"),
        (["name: a\ndepends_on: a"], (2, 13), "'a' waits for 'a', so it could never start"),
        (
            ["name: a\ndepends_on: [c]", "name: b\ndepends_on: [a]", "name: c\ndepends_on: [b]"],
            (2, 14),
            "'a' waits for 'c', which waits for 'b', which waits for 'a', so",
        ),
        (
            ["name: j", "name: a", "name: a\ndepends_on: []"],
            (5, 7),
            "Another task of this file is called 'a'",
        ),
        (["{name: j, execution: parallel}", "name: a", "name: b\ndepends_on: a"], (6, 13), "start at once"),
    ],
)
def test_mistakes_have_a_place(documents, place, message):
    report = Report()
    parse_task_file(file_of(*documents), report)
    (error,) = report.errors
    assert (error.line, error.column) == place
    assert message in error.message


def test_python_tasks_get_the_names_that_their_edges_need():
    with Dag() as dag:
        last, first, twin, other = Task("task-0"), Task(), Task("twin"), Task("twin")
        first >> twin >> last
        first >> other >> last
        Dag.from_yaml_str("run: not a task of the open Dag")
    dag.minimize = OptimizeTarget.TIME
    assert shape(dag) == [("task-0-0", ()), ("twin-1", (0,)), ("twin-2", (0,)), ("task-0", (1, 2))]
    again = Dag.from_yaml_str(dag.to_yaml_str())
    assert (shape(again), again._to_header().minimize) == (shape(dag), "time")
    dag.set_execution("parallel")
    with pytest.raises(InvalidInputError, match="start at once"):
        dag._to_specs()


def test_an_estimator_is_asked_about_each_alternative():
    task = Task(resources=[Resources(accelerators="H100"), Resources(accelerators="T4")])
    task.set_time_estimator(lambda resources: 600 if "H100" in resources.accelerators else 7200.5)
    assert [spec.estimated_duration for spec in task._to_spec().resources] == [600, 7200.5]


def test_what_could_not_be_honoured_is_refused():
    with pytest.raises(InvalidInputError, match="Join tasks in a Dag"):
        Task.from_yaml_config({"depends_on": ["a"]})
    with pytest.raises(InvalidInputError, match="has one estimate"):
        Task(deadline="9h", estimated_duration="1h", resources=Resources(estimated_duration="5h"))._to_spec()
