"""MIOpenDriver's command lines."""

import pytest

from miopy.cli import miopen, options

SOFTMAX = "softmax --shape 100x3x32x32 --dim 1"
PLANES = "-n 4 -c 16 -H 7 -W 7 -m 1"
PARAMETERS = "--{0}-shape 16 --{0}-dtype float32 --{1}-shape 16 --{1}-dtype float32"
BATCH_NORM = "batch_norm --shape 4x16x7x7 --dtype float16 " + PARAMETERS.format("weight", "bias")
RUNNING = PARAMETERS.format("running-mean", "running-var")
MEANINGS = {
    "softmax": [SOFTMAX, f"{SOFTMAX} --direction backward"],
    "softmaxfp16 -n 8 -c 21 -H 64 -W 64 -F 1 -a 1 -m 1 -A 1.000000 -B 0.000000": [
        "softmax --shape 8x21x64x64 --dtype float16 --dim 1"
    ],
    "softmaxbfp16 --batchsize 2 --in_channels 3 --in_h 4 --in_w 5 --alpha 2 --beta -0.5 "
    "--algorithm 2 --mode 0 --forw 2 --iter 1 --verify 0 --time 1 --wall 1": [
        "log_softmax --shape 2x3x4x5 --dtype bfloat16 --mode instance --alpha 2 --beta -0.5 "
        "--direction backward"
    ],
    "softmaxv3": ["softmax --shape 2x10 --dim 1"],
    "softmaxv3 -I 2x3x4 -D -1 -A 2": ["log_softmax --shape 2x3x4 --dim -1"],
    "softmaxv3 --input_lengths 7 --dim 0 --algorithm 0": ["softmax --shape 7 --dim 0"],
    "smoothl1loss": ["smooth_l1_loss --shape 256x4x1x1x8723 --reduction none"],
    "smoothl1loss -D 2x3x4 -C 0 -R sum -B 2": [
        "smooth_l1_loss --shape 2x3x4 --target-strides 1,2,6 --reduction sum --beta 2"
    ],
    "smoothl1lossfp16 --input 5 --Contiguous 0 --Reduction mean --Beta 0 -F 2": [
        "smooth_l1_loss --shape 5 --dtype float16 --beta 0 --direction backward"
    ],
    "marginrankingloss": ["margin_ranking_loss --shape 16x3x64x64x2 --reduction none"],
    "marginrankingloss -d 2x3 -R sum -M 1 -C 0 -F 2": [
        "margin_ranking_loss --shape 2x3 --strides 1,2 --reduction sum --margin 1 "
        "--direction backward --wanted input1,input2"
    ],
    "marginrankingloss --dims 2x3 --reduction mean --margin 2 --is-contiguous 1": [
        "margin_ranking_loss --shape 2x3 --margin 2"
    ],
    "hingeembeddingloss": [
        "hinge_embedding_loss --shape 16x512x512 --target-dtype int8 --reduction none"
    ],
    "hingeembeddingloss -s 2x3 -c 0 -R mean -M 3": [
        "hinge_embedding_loss --shape 2x3 --strides 6,1 --target-shape 2x3 --target-dtype int8 "
        "--margin 3"
    ],
    "hingeembeddingloss --shape 4 --contiguous 1 --reduce mean --margin 0": [
        "hinge_embedding_loss --shape 4 --target-dtype int8 --margin 0"
    ],
    "softmarginloss": ["soft_margin_loss --shape 4x25x4x25 --reduction none"],
    "softmarginloss -D 2x3 -S -1 -C 0 -R mean": [
        "soft_margin_loss --shape 2x3 --strides 6,1 --target-shape 2x3"
    ],
    "softmarginloss --dim 2x3 --stride 1x2 --contiguous 1 --reduce mean": [
        "soft_margin_loss --shape 2x3 --strides 1,2 --target-shape 2x3"
    ],
    "nllloss": [
        "nll_loss --shape 16x21x21x21x10 --target-dtype int32 --ignore-index -1 --reduction none"
    ],
    "nllloss -D 2,3,4 -g 1 -R mean -c 0": [
        "nll_loss --shape 2x3x4 --target-dtype int32 --target-strides 1,2 --ignore-index 1"
    ],
    "nllloss --input_dims 2,3 --ignore_index -100 --reduce mean --contiguous 1": [
        "nll_loss --shape 2x3 --target-dtype int32"
    ],
    "multimarginloss": ["multi_margin_loss --shape 41x4 --weight-shape 4 --reduction none"],
    "multimarginlossfp16 --dim 2x3 --contiguous 0 --reduce mean": [
        "multi_margin_loss --shape 2x3 --dtype float16 --strides 6,1 --target-strides 2 "
        "--weight-shape 3 --weight-strides 2"
    ],
    "t5layernorm": [
        "rms_norm --shape 100x3x32x32 --eps 1e-5",
        "rms_norm --shape 100x3x32x32 --eps 1e-5 --direction backward",
    ],
    "t5layernormbfp16 --input 4x6 --eps 0.5 --mode 6 -F 1": [
        "rms_norm --shape 4x6 --dtype bfloat16 --weight-shape 6 --eps 0.5"
    ],
    "t5layernormfp32 -n 2 -c 3 -W 8 -F 2 -m 6": [
        "rms_norm --shape 2x3x8 --weight-shape 8 --eps 1e-5 --direction backward"
    ],
    "softmax -n 2 -c 3 -H 4 -W 5 -L NHWC -F 1": [
        "softmax --shape 2x3x4x5 --strides 60,1,15,3 --dim 1"
    ],
    "layernorm": ["layer_norm --shape 100x3x32x32 --normalized-shape 32"],
    "layernormfp16 -X 2x3x4 -o 1 -m 1 -e 0.5 -F 2": [
        "layer_norm --shape 2x3x4 --dtype float16 --weight-shape 3x4 --bias-shape 3x4 --eps 0.5 "
        "--direction backward"
    ],
    "addlayernormfp32 -n 2 -c 3 -W 8 -F 1 -m 3": [
        "add_layer_norm --shape 2x3x8 --weight-shape 8 --bias-shape 8"
    ],
    "groupnorm": ["group_norm --shape 32x32x14x14x14 --num-groups 4"],
    "groupnormbfp16 -n 2 -c 6 -D 0 -H 3 -W 4 -g 3 -m 1": [
        "group_norm --shape 2x6x3x4 --dtype bfloat16 --num-groups 3 --weight-shape 6 --bias-shape 6"
    ],
    "bnorm": [
        "batch_norm --shape 32x3x32x32 --weight-shape 3x32x32 --bias-shape 3x32x32 --training "
        "--mode per_activation"
    ],
    f"bnormfp16 {PLANES} --forw 1 -b 0 -s 1 -r 1 --layout NHWC --tuning_policy 3": [
        f"{BATCH_NORM} {RUNNING} --training --strides 784,1,112,16"
    ],
    f"bnormfp16fp32 {PLANES} --forw 0 -b 1 -s 1": [f"{BATCH_NORM} --training --direction backward"],
    f"bnormfp16 {PLANES} --forw 2 -b 0 -s 1": [f"{BATCH_NORM} {RUNNING}"],
    f"bnormfp16 {PLANES} -F 1 -b 1 -r 1 -A 1.0 -B 0. -P 0": [
        f"{BATCH_NORM} {RUNNING} --training",
        f"{BATCH_NORM} {RUNNING} --training --direction backward",
    ],
    "glu": ["glu --shape 256x512 --dim 0"],
    "glufp16 --dim_lengths 3x4x5 --dim_to_split 1": ["glu --shape 3x4x5 --dtype float16 --dim 1"],
    "prelu": ["prelu --shape 256x4x1x1x8723 --weight-shape 1"],
    "prelu --DimLengths 2,3,4 -P 3 -F 2": ["prelu --shape 2x3x4 --direction backward"],
    "prelu --input 2x3 --NumParameters 3": ["prelu --shape 2x3"],
    "rope": ["rope --shape 100x3x32x32 --cos-shape 3x32x32 --sin-shape 3x32x32 --interleaved"],
}


@pytest.mark.parametrize("line", MEANINGS)
def test_what_a_line_means(line):
    expected = [options.parse(words.split()) for words in MEANINGS[line]]
    assert miopen.parse(line.split()).problems == expected


def test_it_runs_both_directions_and_times_only_when_asked(cli):
    line = "driver softmaxfp16 -n 2 -c 5 -H 2 -W 4 -B -0.5"
    plain = cli(line).out
    assert (plain.count("verified   yes"), plain.count("GB/s")) == (2, 0)
    assert {"time", "bandwidth", "wall"} < set(cli(f"{line} -F 1 -t 1 -w 1 -i 2").fields)
    assert cli(f"{line} -F 1 -V 0").fields["verified"] == "no"


@pytest.mark.full
@pytest.mark.parametrize(
    "words",
    [
        "softmaxv3bfp16 -I 3x17x2 -A 2",
        "smoothl1lossfp16 -D 3x5x7 -C 0 -R sum",
        "marginrankingloss -d 3x5x7 -C 0 -M 1",
        "hingeembeddinglossbfp16 -s 3x5x7 -c 0 -R mean",
        "softmarginloss -D 3x5x7 -C 0 -R sum",
        "multimarginlossbfp16 -D 9x21 -C 0 -R mean",
        "nlllossfp16 -D 3,5,7 -c 0 -g 2 -R mean",
        "t5layernormfp16 -X 3x5x7 -m 6",
        "layernormbfp16 -X 3x5x7 -o 1 -m 1",
        "addlayernormfp16 -X 3x5x7 -o 2 -m 3",
        "groupnorm -n 2 -c 6 -D 2 -H 3 -W 4 -g 3 -m 1",
        "bnormbfp16fp32 -n 3 -c 4 -D 2 -H 3 -W 5 -L NDHWC -r 1 -b 1",
        "bnormfp16 -n 3 -c 4 -H 3 -W 5 -m 1 -s 1 -b 1",
        "glufp16 -D 3x6x7 -R 1",
        "prelubfp16 -D 3x5x7 -P 5 -V 1",
        "ropebfp16 -X 2x3x5x8",
    ],
)
def test_each_base_name_verifies(cli, words):
    both = "-F 1" if words.startswith("bnorm") else "-F 0"
    assert cli(f"driver {words} {both}").out.count("verified   yes") == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "expected one of softmax, softmaxv3"),
        ("conv -n 1", "got 'conv'"),
        ("softmaxfp64", "got 'softmaxfp64'"),
        ("softmax -z 1", "no such option: '-z'"),
        ("softmax -n", "-n: expected a value"),
        ("softmax -n many", "--batchsize (-n): expected an integer, got 'many'"),
        ("softmax -a 3", "--algorithm (-a): expected one of 0, 1, 2"),
        ("softmax -i 0", "--iter (-i): expected 1 or more"),
        ("smoothl1loss -B -1", "--Beta (-B): expected greater than or equal to 0"),
        ("softmaxfp16fp32", "got 'softmaxfp16fp32'"),
        ("layernorm -X 2x3", "--normalized_dim (-o): expected a dim of (2, 3), got 3"),
        ("groupnorm -g 5", "expected a divisor of 32, got 5"),
        ("bnorm -A 2", "--alpha (-A): expected one of 1"),
        ("bnorm -L CHWN", "--layout (-L): expected one of nchw, nhwc"),
        ("bnorm -n 1", "expected more than one element for each variance"),
        ("glu -D 3x4", "expected an even size at dim 0"),
        ("glu -R 2", "expected a dim of the shape (256, 512), got 2"),
        ("multimarginloss -D 2x3x4", "target: expected shape (2, 4)"),
        ("prelu -P 3", "expected one element or the shape (4,), got (3,)"),
        ("softmarginloss -D 2x3 -S 1", "expected a stride for each dim"),
    ],
)
def test_bad_lines(refusal, words, message):
    assert message in refusal(f"driver {words}")


def test_help_lists_a_base_names_flags(cli):
    assert "nlllossbfp16" in cli("driver --help").out
    assert "-g, --ignore_index" in cli("driver nlllossfp16 --help").out
