import pytest

from tcup.errors import InputError
from tcup.spec import space
from tcup.spec.yaml_text import parse_yaml

TREE = parse_yaml(
    """
    latent:
      one_of:
        gaussian: {size: {choice: [64, 200]}}
        categorical: {variables: {int_uniform: [2, 4]}, classes: 30}
    rate: {choice: [0.1, 0.2], default: 0.2}
    """,
    "tree",
)


def test_the_defaults_take_the_first_branch_unless_one_is_named():
    assert space.at(TREE, {}) == (
        {"latent": {"kind": "gaussian", "size": 64}, "rate": 0.2},
        {"latent": "gaussian", "latent.gaussian.size": 64, "rate": 0.2},
    )
    named = space.overridden(TREE, {"latent.default": "categorical"})
    assert space.at(named, {})[0]["latent"] == {"kind": "categorical", "variables": 3, "classes": 30}


def test_the_grid_has_only_the_ranges_of_each_points_branch():
    points = list(space.grid(TREE))
    assert len(points) == len({str(point) for point in points}) == (2 + 3) * 2
    assert all(space.at(TREE, point)[1] == point for point in points)


def test_a_points_parameters_are_overrides_that_give_it_again():
    for point in space.grid(TREE):
        assert space.at(space.overridden(TREE, point), {})[0] == space.at(TREE, point)[0]


@pytest.mark.parametrize(
    ("overrides", "latent"),
    [
        ({"latent": {"kind": "categorical"}}, {"kind": "categorical"}),
        ({"latent.kind": "categorical"}, {"kind": "categorical", "variables": 3, "classes": 30}),
        ({"latent.gaussian.size": 5}, {"kind": "gaussian", "size": 5}),
        ({"latent.one_of.gaussian.size": 5}, {"kind": "gaussian", "size": 5}),
        ({"latent": {"size": 5}}, {"kind": "gaussian", "size": 5}),
        ({"latent.size": 5}, {"kind": "gaussian", "size": 5}),
        ({"latent.classes": 5}, {"kind": "gaussian", "size": 64}),
        ({"latent.size.default": 200}, {"kind": "gaussian", "size": 200}),
        ({"latent.size": {"int_log_uniform": [4, 16]}}, {"kind": "gaussian", "size": 8}),
    ],
)
def test_overrides_reach_into_branches(overrides, latent):
    assert space.at(space.overridden(TREE, overrides), {})[0]["latent"] == latent


def test_an_override_leaves_an_aliased_twin_alone():
    tree = parse_yaml("sl: &both {epochs: 1}\nrl: *both", "tree")
    assert space.overridden(tree, {"rl.epochs": 2}) == {"sl": {"epochs": 1}, "rl": {"epochs": 2}}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("1E3", 1000.0),
        ("-.5", -0.5),
        (".5e3", 500.0),
        ("0x1f", "0x1f"),
        (".inf", ".inf"),
        ("{a:{b:[1, 'c:[']}}", {"a": {"b": [1, "c:["]}}),
        ("010", 10),
        ("10_000", 10000),
        ("no", "no"),
        ("2024-01-02", "2024-01-02"),
        ("{1: true, null: ~}", {"1": True, "null": None}),
        ("{a: &x {b: 1, c: 2}, d: {<<: *x, c: 3}}", {"a": {"b": 1, "c": 2}, "d": {"b": 1, "c": 3}}),
    ],
)
def test_yaml_values_are_what_they_look_like(text, value):
    parsed = parse_yaml(text, "text")
    assert (parsed, type(parsed)) == (value, type(value))


BOMB = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: duplicate key 'a'"),
        ("a: &x {b: 1}\nc: {<<: *x, d: 1, d: 2}", "line 2: duplicate key 'd'"),
        ("a:\n\tb: 1", "line 2: .* a tab"),
        (BOMB, "limit of 50,000 values"),
        ("a: &a [*a]", "contains it"),
        ("[" * 10_000, "limit of 32 levels"),
        ("a: !!python/object/apply:print [hello]", "could not determine a constructor"),
        ("a: !!binary aGk=", "could not determine a constructor"),
        ("a: 1\n---\na: 2", "single document"),
        ("a: \0", "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_yaml_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=f"^spec.yaml: .*{cause}"):
        parse_yaml(text, "spec.yaml")


def test_a_grid_is_counted_without_being_listed():
    assert space.grid_size(TREE) == len(list(space.grid(TREE))) == 10
    assert space.grid_size(dict.fromkeys("abc", {"int_uniform": [1, 10_000]})) == 10**12  # noqa: RUF024


def test_choices_that_python_holds_equal_stay_apart():
    tree = {"a": {"choice": [1, 1.0, True, "1", 1, [1], [1.0]]}}
    assert [repr(point["a"]) for point in space.grid(tree)] == ["1", "1.0", "True", "'1'", "[1]", "[1.0]"]
    assert repr(space.at({"a": {"choice": [0.5, 1.0], "default": 1}}, {})[0]["a"]) == "1.0"
