"""What an experiment on the live model showed."""

from probeboard.core.sentences import Sentence


class Proof(Sentence):
    REPLACING_REMOVES = (
        "replacing {module} removes {share}% of the error in the {outcome}",
        "替换 {module} 可消除 {outcome} 中 {share}% 的误差",
    )
    REPLACING_LAST_REMOVES = (
        "once the other suspects are replaced, it removes {share}% of what is left",
        "替换其他疑点之后，再替换它可消除剩余误差的 {share}%",
    )
    ISOLATED = (
        "The target was isolated: each module was given the golden run's values, so the outcomes "
        "say little.",
        "待测运行已隔离：每个模块的输入都取自标杆运行，因此最终结果的误差参考意义不大。",
    )
    SUBSTITUTED_UNJUDGED = (
        "The target went on with golden values in place of {count} of its own that differed and "
        "have no counterpart here, such as {name}. Compare it with its reference, and pair them "
        "with --mapping.",
        "待测运行有 {count} 个存在差异的数值被换成了标杆数值，但它们在此没有对应项，如 {name}。"
        "请与其参考数据比对，并用 --mapping 配对。",
    )
