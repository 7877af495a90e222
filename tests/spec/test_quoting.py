import json
import random
from pathlib import Path

import pytest

from sweepflow.errors import SpecError
from sweepflow.spec import at_start
from tests.spec.support import argv, bash, entry, job_of, plan_of, refused

PIECES = [
    *" \t\n'\"`$\\;&|<>(){}[]*?!#~=,%-/:@^+.aZ0é語\r",
    *(
        "$(touch hit)",
        "`touch hit`",
        "$HOME",
        "${HOME}",
        "\\\n",
        "\\n",
        "''",
        "${{ 1 }}",
        "{a,b}",
        "if",
        "A=b",
        "2",
    ),
]
# A script in which @ is the value, and what it must print, with @ for the value again.
CONTEXTS = {
    "bare": ("p @", "@"),
    "inside a word": ("p a@z", "a@z"),
    "twice": ("p @@", "@@"),
    "single quotes": ("p 'a @ z'", "a @ z"),
    "double quotes": ('p "a @ z"', "a @ z"),
    "quotes in quotes": ("""p "it's @"'"@'""", "it's @\"@"),
    "ansi quotes": (r"p $'\t\'@\n'", "\t'@\n"),
    "after a variable": ('V=v; p $V@"$V@"', "v@v@"),
    "assignment": ('V=@; p "$V"', "@"),
    "array": ('V=(@ b); p "${V[0]}${#V[*]}"', "@2"),
    "array in a substitution": ("""p "$(V=(@ '@' "@"); p "${V[0]}${V[1]}${V[2]}" @ .)" """, "@@@@."),
    "substitution": ('p "$(p @ .)"', "@."),
    "nested substitution": ('''p "$(p "$(p '@' "@" .)")"''', "@@."),
    "after a substitution": ('p "$(p ")")@"', ")@"),
    "case in a substitution": ('p "$(case a in a) p @ .;; esac)@"', "@.@"),
    "subshell in a substitution": ('p "$( (p a); p @ .)"', "a@."),
    "backticks": ('V=`p @ .`; p "$V"', "@."),
    "default": ("p ${U:-@}", "@"),
    "braces": ("p {@,z}.", "@.z."),
    "before a redirection": ("p @>&1", "@"),
    "comparison": ("[[ @ == @ && a@ =~ ^a@$ ]] && p same", "same"),
    "here-string": ("cat <<< @", "@\n"),
    "here-document": ("cat <<EOF\n'@' \"@\"\n@.\nEOF\np @", "'@' \"@\"\n@.\n@"),
    "quoted here-document": ("cat <<'EOF'\n$a it's @\nEOF\np @", "$a it's @\n@"),
    "two here-documents": ("cat <<A; cat <<\\B\n@.\nA\n@.\nB", "@.\n@.\n"),
    "process substitution": ("cat <(p @)", "@"),
    "comment": ("# it's @\np a # @\np @", "a@"),
    "not a comment": ("p a#@ $#@", "a#@0@"),
    "after arithmetic": ("p $((1 << 2))@; ((2 << 1)); p @", "4@@"),
    "continued line": ("p a \\\n  @", "a@"),
}
# Here some texts are refused. The others must arrive.
PICKY = {
    "backticks in quotes": ("""p "`p @ '@' "@" .`" """, "@@@."),
    "default in quotes": ('p "${U:-@}"', "@"),
    "quoted default": ('p "${U:-"a @"}"', "a @"),
    "pattern": ('V=@end; p "${V#@}"', "end"),
    "replacement": ('V=abc; p "${V/b/@}"', "a@c"),
    "substitution in a here-document": ("cat <<EOF\n$(p @ '@' \"@\" .)\nEOF", "@@@.\n"),
    "here-document in a substitution": ('p "$(cat <<EOF\n@.\nEOF\n)"', "@."),
    "quoted here-document in a substitution": ("p \"$(cat <<'EOF'\n@.\nEOF\n)\"", "@."),
    "here-document without tabs": ("cat <<-EOF\n\t@.\n\tEOF", "@.\n"),
    "default in a here-document": ("cat <<EOF\n${U:-@}\nEOF", "@\n"),
}


def texts(seed: str, count: int) -> list[str]:
    rng = random.Random(seed)
    return ["", *PIECES, *("".join(rng.choices(PIECES, k=rng.randint(2, 8))) for _ in range(count))]


def command(script: str, value: object) -> str:
    """The value goes through a YAML file, and is an axis."""
    written = json.dumps(value, ensure_ascii=False).replace("${{", "${{ '${{' }}")
    return job_of(f"matrix: {{v: [{written}]}}\nrun: {json.dumps(script.replace('@', '${{ v }}'))}").command


def check(cases: list[tuple[str, str]], folder: Path) -> None:
    script = 'p() { printf %s "$@"; }\n' + "".join(f"{text}\nprintf '\\0'\n" for text, _ in cases)
    printed = bash(script, {"HOME": "/nowhere"}, folder).split("\0")[:-1]
    assert list(zip((text for text, _ in cases), printed, strict=True)) == cases
    assert not list(folder.iterdir())


@pytest.mark.parametrize("context", CONTEXTS)
def test_any_text_reaches_bash_unchanged(context: str, tmp_path: Path) -> None:
    script, expected = CONTEXTS[context]
    check([(command(script, text), expected.replace("@", text)) for text in texts(context, 60)], tmp_path)


@pytest.mark.parametrize("context", PICKY)
def test_text_is_kept_or_refused_but_never_changed(context: str, tmp_path: Path) -> None:
    script, expected = PICKY[context]
    cases = []
    for text in [*texts(context, 60), "a\nEOF\nb", "a\nEOF)\nb"]:
        try:
            cases.append((command(script, text), expected.replace("@", text)))
        except SpecError as error:
            assert error.problems[0].fix
    assert len(cases) > 5
    check(cases, tmp_path)


@pytest.mark.parametrize(
    "context", [name for name in CONTEXTS if "quoted here" not in name and "two" not in name]
)
def test_a_variable_reaches_bash_both_from_the_plan_and_from_the_start(context: str) -> None:
    script, expected = CONTEXTS[context]
    env = {"X": "a  'b\" $c * \\"}
    job = job_of(f"run: {json.dumps(script.replace('@', '${{ env.X }}'))}")
    started = at_start(job, env=env, attempt=1, oom_count=0, resume="")
    for text, variables in ((job.command, env), (started.command, {})):
        assert bash('p() { printf %s "$@"; }\n' + text, variables) == expected.replace("@", env["X"])


@pytest.mark.parametrize(
    ("script", "value", "words"),
    [
        ("x $(( @ + 1 ))", "a[$(b)]", "only a number"),
        ("x ${V:@}", "a b", "only a number"),
        ("x \\@", "a", "after a backslash"),
        ("x $@", "a", "right after a '$'"),
        ("x $'\\x4@'", "1", "backslash escape"),
        ("cat <<@\nb", "a", "delimiter"),
        ("cat <<EOF\n@\nEOF", "a\nEOF\nb", "would end the here-document"),
        ("cat <<'EOF'\nE@\nEOF", "OF", "would end the here-document"),
        ('V=("@")', "\x7f", "in an array"),
        ("x 'a @", "a", "never closed"),
    ],
)
def test_what_cannot_stay_text_is_refused(script: str, value: str, words: str) -> None:
    text = entry(f"run: {json.dumps(script.replace('@', '${{ params.v }}'))}", "params: {v: x}")
    refused(text, words, line=4, form={"v": value})


def test_a_number_may_stand_in_arithmetic() -> None:
    assert argv(command("x $(( @ * 2 ))", 21)) == ["42"]


def test_a_list_is_separate_arguments_only_outside_quotes() -> None:
    assert argv(command('V=@; x @ "@" "$V"', ["a b", "c"])) == ["a b", "c", "a b c", "a b c"]
    assert argv(command("x @", [])) == []


def test_raw_opts_out() -> None:
    assert argv(job_of("run: x ${{ '--a 1' | raw }} ${{ ['b c', 'd'] | raw }}").command) == [
        "--a",
        "1",
        "b",
        "c",
        "d",
    ]


def test_an_if_without_else_leaves_nothing() -> None:
    job = job_of("let: {f: \"${{ '--f' if false }}\"}\nrun: x ${{ f }} ${{ '--g' if true }} ${{ '' }}")
    assert argv(job.command) == ["--g", ""]


def test_other_templating_belongs_to_the_script() -> None:
    script = "docker ps --format '{{.ID}}' ${#a[@]} {# {% ${VAR} train.sh"
    assert job_of(f"run: {json.dumps(script)}").command == script


def test_a_whole_run_from_an_expression_is_warned_of() -> None:
    (warning,) = plan_of(entry("run: ${{ 'python train.py' }}")).warnings
    assert "| raw" in warning.fix
