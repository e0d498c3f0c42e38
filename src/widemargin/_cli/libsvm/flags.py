"""The command lines of LIBSVM's and LIBLINEAR's tools: options, each known by one letter, and then files."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field

_USAGE = {
    "svm-train": """Usage: widemargin svm-train [options] training_file [model_file]
  -s type    0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
  -t kernel  0 linear, 1 polynomial, 2 RBF (default), 3 sigmoid, 4 precomputed
  -d degree (3)   -g gamma (1/features)   -r coef0 (0)
  -c C (1)        -n nu (0.5)             -p tube (0.1)
  -m cache in MB (2000)    -e tolerance (0.001; the relative gap is a hundredth of it)
  -b 1       calibrate probabilities      -wLABEL x   multiply that class's C by x
  -v k       cross-validate in k folds    -q          quiet
  -h 0|1     accepted, and changes nothing
Example: widemargin svm-train -c 2 -g 2 train.scaled model""",
    "svm-predict": """Usage: widemargin svm-predict [-b 0|1] [-q] test_file model_file output_file
  -b 1       write probabilities          -q          quiet
Example: widemargin svm-predict test.scaled model labels""",
    "svm-scale": """Usage: widemargin svm-scale [options] data_file
  -l lower (-1)   -u upper (+1)   -y lower upper   scale the target too
  -s file    save the ranges      -r file    restore them
Example: widemargin svm-scale -s range train > train.scaled""",
    "liblinear-train": """Usage: widemargin liblinear-train [options] training_file [model_file]
  -s type    logistic: 0 or 7, and 6 with the L1 penalty
             squared hinge: 1 (default) or 2, and 5 with the L1 penalty
             3 hinge, 4 Crammer and Singer, 21 one class
             regression: 11 or 12 squared, 13 absolute
  -c C (1)        -p tube (0.1)           -n nu (0.5)
  -e tolerance    the relative gap is a hundredth of it, and at most 1e-6
  -B bias    add a column of this constant, whose weight is penalised (-1: none)
  -R         with -B 1, leave that weight unpenalised (-s 0, 2, 5, 6, 11)
  -wLABEL x  multiply that class's C by x
  -v k       cross-validate in k folds    -C          search for C (-s 0, 2) or C and p (-s 11)
  -m threads (all cores)                  -q          quiet
Example: widemargin liblinear-train -s 6 -c 10 -B 1 train model""",
    "liblinear-predict": """Usage: widemargin liblinear-predict [-b 0|1] [-q] test_file model_file output_file
  -b 1       write probabilities (logistic models)    -q   quiet
Example: widemargin liblinear-predict test model labels""",
}
# How many values each letter takes, and how many files follow.
_ARITY = {
    "svm-train": ({**dict.fromkeys("stdgrcnpmehbwv", 1), "q": 0}, (1, 2)),
    "svm-predict": ({"b": 1, "q": 0}, (3,)),
    "svm-scale": ({"l": 1, "u": 1, "y": 2, "s": 1, "r": 1}, (1,)),
    "liblinear-train": ({**dict.fromkeys("scpneBwvm", 1), **dict.fromkeys("RCq", 0)}, (1, 2)),
    "liblinear-predict": ({"b": 1, "q": 0}, (3,)),
}


@dataclass
class Flags:
    values: dict[str, list[str]] = field(default_factory=dict)
    class_weights: dict[float, float] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)

    def number(self, letter: str, default: float, position: int = 0) -> float:
        return _number(self.values[letter][position], letter) if letter in self.values else default

    def choice(self, letter: str, default: int, count: int) -> int:
        if (value := self.number(letter, default)) not in range(count):
            raise ValueError(f"-{letter} must be a whole number from 0 to {count - 1}. Got {value:g}.")
        return int(value)

    def say(self, text: str) -> None:
        self.say_all([text])

    def say_all(self, lines: Iterable[str]) -> None:
        """Under -q, lines that are worked out lazily never are."""
        if "q" not in self.values:
            print(*lines, sep="\n")


def _number(text: str, letter: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value) or (math.isinf(value) and letter != "c"):
        raise ValueError(f"-{letter} needs a number. Got {text!r}.")
    return value


def parse_flags(tool: str, arguments: list[str]) -> Flags:
    if arguments in ([], ["--help"], ["-h"]):
        print(_USAGE[tool])
        sys.exit(0 if arguments else 1)
    (arity, file_counts), flags, rest = _ARITY[tool], Flags(), list(arguments)
    while rest and rest[0].startswith("-") and len(rest[0]) > 1:
        flag = rest.pop(0)
        if flag[1] not in arity or len(rest) < arity[flag[1]]:
            raise ValueError(f"{'Unknown' if flag[1] not in arity else 'Incomplete'} option {flag}.\n{_USAGE[tool]}")
        flags.values[flag[1]] = [rest.pop(0) for _ in range(arity[flag[1]])]
        if flag[1] == "w":
            label, weight = int(_number(flag[2:], "w")), flags.number("w", 1.0)
            if weight < 0:
                raise ValueError(f"{flag} needs a weight that is not negative. Got {weight:g}.")
            flags.class_weights[label] = flags.class_weights.get(label, 1.0) * weight
    if len(rest) not in file_counts:
        raise ValueError(
            f"Expected {' or '.join(map(str, file_counts))} files after the options. Got {rest}.\n{_USAGE[tool]}"
        )
    flags.files = rest
    return flags
