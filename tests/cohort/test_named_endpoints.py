"""`--endpoints`: finding the columns, reading them, and naming their mistakes."""

import pytest

from histoprog.pipeline.study import read_study


def table(start, **columns):
    lines = (",".join(map(str, cells)) for cells in zip(*columns.values(), strict=True))
    header = ",".join([*start, *columns])
    return header + "".join(
        f"\n{','.join(text.format(n) for text in start.values())},{line}"
        for n, line in enumerate(lines)
    )


def sheet(**columns):
    return table({"features": "s{}.npy", "patient_id": "P{}"}, **columns)


@pytest.fixture
def study(tmp_path):
    def read(endpoints, text, clinical=None, **parameters):
        paths = [content and tmp_path / f"{n}.csv" for n, content in enumerate([text, clinical])]
        for path, content in zip(filter(None, paths), [text, clinical], strict=False):
            path.write_text(content)
        return read_study(parameters | {"endpoints": endpoints}, *paths)

    return read


def values(study, name):
    assert not study.problems
    return list(study.outcomes[name].values())


def test_each_name_finds_its_kind_in_either_table(study):
    clinical = table({"patient_id": "P{}"}, **{"PFI time": [3, 4], "PFI event": ["Dead", "no"]})
    own = sheet(time=[5, 6], event=[1, 0], msi="AB", grade=["G2", "G1"], tmb=[-1.5, "NA"])
    found = study("tmb:number, PFI,survival,msi,grade:ordinal", own, clinical)
    kinds = [(endpoint.name, endpoint.kind) for endpoint in found.endpoints]
    assert kinds == [
        ("tmb", "number"),
        ("PFI", "survival"),
        ("survival", "survival"),
        ("msi", "classes"),
        ("grade", "ordinal"),
    ]
    assert values(found, "PFI") == [{"time": 3, "event": True}, {"time": 4, "event": False}]
    assert values(found, "tmb") == [-1.5]
    assert found.outcomes["msi"] == {"s0": "A", "s1": "B"}


def test_a_mistake_in_an_outcome_that_is_not_studied_stops_nothing(study):
    own = sheet(time=["soon", 6], event=[7, 0], os_time=[1, 2], os_event=[1, 0])
    assert study("os", own).outcomes.tasks == ["os"]
    assert not study("os", own).problems
    assert values(study("label:number", sheet(label=[0.37, 12.4])), "label") == [0.37, 12.4]


def test_the_usual_names_may_be_columns_too(study):
    own = sheet(subtype="AB", survival_time=[1, 2], survival_event=[0, 1])
    assert study("subtype,survival", own).outcomes.tasks == ["subtype", "survival"]
    assert not study("", own).outcomes.tasks


@pytest.mark.parametrize(
    ("endpoints", "columns", "words"),
    [
        ("pfs", {"pfi_time": [1], "pfi_event": [1]}, 'no table has "pfs". Did you mean pfi?'),
        ("os", {"os_time": [1]}, 'no table has "os_event"'),
        ("os", {"os_time": [-1], "os_event": [1]}, 'row 2: "os_time" is -1'),
        ("os", {"os_time": [1], "os_event": ["maybe"]}, 'row 2: "os_event" is maybe'),
        ("os", {"os_time": [""], "os_event": [1]}, "nobody in the study has"),
        ("tmb", {"tmb": [0.37, 12.4]}, "--endpoints tmb:number"),
        ("tmb:number", {"tmb": [1, ">89"]}, 'row 3: "tmb" is ">89"'),
        ("tmb:count", {"tmb": [1]}, 'there is no type "count"'),
        ("tmb,TMB:number", {"tmb": [1]}, "twice"),
        ("../tmb", {"tmb": [1]}, "Rename"),
        ("msi", {"msi": ["High", "high"]}, '"msi" is high, but High'),
        ("g:ordinal", {"g": ["G1", "G2", "High Grade"]}, 'row 4: "g" is High Grade'),
        ("g:ordinal", {"g": ["solid", "acinar"]}, "no clear place"),
        ("g:ordinal", {"g": range(30)}, "g:number"),
    ],
)
def test_a_mistake_is_named_by_the_users_column(study, endpoints, columns, words):
    (problem,) = study(endpoints, sheet(**columns)).problems
    assert words in problem


@pytest.mark.parametrize("endpoints", ["os", "tmb:number"])
def test_the_two_tables_must_agree(study, endpoints):
    clinical = table({"patient_id": "P{}"}, os_time=[2], tmb=[2])
    (problem,) = study(endpoints, sheet(os_time=[1], os_event=[1], tmb=[1]), clinical).problems
    assert f'"{endpoints[:3].replace("os", "os_time")}" of patient P0 differs' in problem


@pytest.mark.parametrize(
    "levels",
    [
        ["-1", "2", "10"],
        ["G1", "G2", "G10"],
        ["Stage 0", "Stage IB", "Stage IIA", "Stage IIB", "Stage IV"],
        ["Low grade", "Intermediate grade", "High grade"],
        ["Negative", "Weak", "Moderate", "Strong"],
        ["0", "1+", "2+"],
        ["3+3", "3+4", "4+3", "3+5", "4+5"],
        ["1 lepidic", "2 acinar", "3 solid"],
    ],
)
def test_levels_are_put_in_order(study, levels):
    found = study("g:ordinal", sheet(g=[*reversed(levels), "GX", "[Not Available]"]))
    assert not found.problems
    assert list(found.endpoints[0].levels) == levels


def test_a_number_is_the_slides_only_where_a_patients_slides_differ(study):
    own = "features,patient_id,age,purity\na.npy,P,61,0.2\nb.npy,P,,0.7\nc.npy,Q,70.0,0.5"
    found = study("age:number,purity:number", own)
    assert found.outcomes["age"] == {"P": 61, "Q": 70}
    assert found.outcomes["purity"] == {"a": 0.2, "b": 0.7, "c": 0.5}


def test_every_time_is_put_in_one_unit(study):
    times = {"time": [24, 12], "os_time": [6, 3], "pfi_time": [1, 2], "time_unit": ["months"] * 2}
    events = {name: [1, 1] for name in ("event", "os_event", "pfi_event")}
    found = study("survival,os,pfi", sheet(**times, **events, pfi_time_unit=["years"] * 2))
    assert found.time_unit == "months"
    assert [value["time"] for value in values(found, "pfi")] == pytest.approx([12, 24])


@pytest.mark.parametrize(
    ("parameters", "events"),
    [
        ({"competing_value": "2"}, [False, True, False]),
        ({"event_value": "2", "competing_value": "1"}, [False, False, True]),
    ],
)
def test_the_values_of_events_go_to_the_column_that_holds_them(study, parameters, events):
    own = sheet(os_time="123", os_event="011", dss_time="123", dss_event="012")
    found = study("os,dss", own, **parameters)
    assert [value["event"] for value in values(found, "os")] == [False, True, True]
    assert [value["event"] for value in values(found, "dss")] == events


def test_the_site_is_no_baseline_for_itself(study):
    found = study("site,msi", sheet(site="AB", msi="AB"))
    assert [endpoint.suits(found.given.arms["site"]) for endpoint in found.endpoints] == [
        False,
        True,
    ]


def test_no_time_to_an_event_is_a_covariate(study):
    own = sheet(os_time="12", os_event="01", msi="AB")
    (problem,) = study("msi,os", own, covariates="OS time").problems
    assert '"os_time", which is the outcome' in problem
