"""One line for each verdict."""

from probeboard.core.sentences import Sentence


class Headline(Sentence):
    """The code is the verdict, but for `noise` with differences that are not rounding."""

    IDENTICAL = "No difference was measured.", "未测得任何差异。"
    NOISE = "The runs differ, but rounding explains it.", "两次运行有差异，但都在舍入误差之内。"
    HARMLESS = "The runs differ, but their outcomes agree.", "两次运行有差异，但结果一致。"
    DIVERGED = "The runs part by more than rounding explains.", "两次运行的差异超出了舍入误差。"
    CLEAN = (
        "No NaN or Inf reaches an output, the loss or a gradient.",
        "没有 NaN 或 Inf 传到输出、损失或梯度。",
    )
    OVERFLOW = "Values overflow or turn into NaN.", "数值溢出或变为 NaN。"
    FAILED = "A check failed.", "有检查未通过。"
    INCONCLUSIVE = "Nothing was found, but evidence is missing.", "未发现问题，但证据不全。"
