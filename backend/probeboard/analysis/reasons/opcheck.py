"""What an operator check says."""

from probeboard.core.sentences import Sentence


class CheckHeadline(Sentence):
    OP_CLEAN = (
        "Every operator that was checked is within its bound.",
        "已检查的算子均在误差界限之内。",
    )
    OP_FAILED = "An operator gives a wrong result.", "有算子的计算结果有误。"


class FlawReason(Sentence):
    """The code is `op_` and the flaw."""

    OP_ELEMENTS = (
        "output {name} is beyond its bound in {wrong} of {size} elements, by up to {ratio:number} "
        "times: at {index} it is {actual:number}, not {expected:number}",
        "输出 {name} 的 {size} 个元素中有 {wrong} 个超出界限，最多达 {ratio:number} 倍："
        "{index} 处为 {actual:number}，应为 {expected:number}",
    )
    OP_SPREAD = (
        "output {name} is off by {error:percent} overall, {ratio:number} times its bound, as when "
        "a sum is kept in too narrow a type",
        "输出 {name} 整体偏差 {error:percent}，是界限的 {ratio:number} 倍，常见于累加精度不足",
    )
    OP_BIAS = (
        "output {name} is off by {bias:percent} in one direction, which rounding does not do",
        "输出 {name} 整体单向偏差 {bias:percent}，这不是舍入造成的",
    )
    OP_UNEQUAL = (
        "output {name} is wrong in {wrong} of {size} elements: at {index} it is {actual:number}, "
        "not {expected:number}",
        "输出 {name} 的 {size} 个元素中有 {wrong} 个错误：{index} 处为 {actual:number}，"
        "应为 {expected:number}",
    )
    OP_NONFINITE = (
        "output {name} and its reference disagree on NaN or Inf in {wrong} of {size} elements: at "
        "{index} it is {actual:number}, not {expected:number}",
        "输出 {name} 的 {size} 个元素中有 {wrong} 个与参考值在 NaN 或 Inf 上不一致：{index} 处为 "
        "{actual:number}，应为 {expected:number}",
    )
    OP_SHAPE = (
        "output {name} has the shape {shape}, not {expected_shape}",
        "输出 {name} 的形状为 {shape}，应为 {expected_shape}",
    )
    OP_SHARE = (
        "its random mask keeps {actual:percent} of the elements, not {expected:percent}",
        "随机掩码保留了 {actual:percent} 的元素，应为 {expected:percent}",
    )
    OP_UNREPEATABLE = (
        "a second run on the same inputs changes {wrong} of the {size} elements of output {name}",
        "相同输入再次运行，输出 {name} 的 {size} 个元素中有 {wrong} 个发生变化",
    )
    OP_UNSTABLE = (
        "changing the inputs by one rounding moves output {name} by {error:percent}, "
        "{ratio:number} times its bound",
        "输入仅改变一次舍入的量，输出 {name} 就变化 {error:percent}，是界限的 {ratio:number} 倍",
    )
    OP_WORSE = (
        "output {name} is off by {error:percent}, far more than in the other report",
        "输出 {name} 偏差 {error:percent}，远大于另一份报告",
    )
    OP_BALANCE = (
        "the error balance of output {name} is {bias:number}, {ratio:number} times its limit",
        "输出 {name} 的误差均衡性为 {bias:number}，是阈值的 {ratio:number} 倍",
    )
    OP_REPORTED = (
        "the table marks it as failed, and has no tensors to judge it by",
        "表格将其标为未通过，且没有可供重新判定的张量",
    )


class ExcuseReason(Sentence):
    """The code is `op_` and the excuse."""

    OP_NO_REFERENCE = "it has no reference", "没有参考实现"
    OP_REFERENCE_RAISED = "its reference raised an error", "参考实现抛出了异常"
    OP_REFERENCE_NAN = (
        "its inputs or its reference hold NaN or Inf, so some elements cannot be judged",
        "输入或参考值含有 NaN 或 Inf，部分元素无法判定",
    )
    OP_RANDOM = "it is random", "该算子是随机的"
    OP_UNDEFINED = (
        "more than one result is right, as when indices repeat",
        "正确结果不唯一，例如索引有重复",
    )
    OP_SAME_KERNEL = "its rerun would be the very same kernel", "重跑用的仍是同一个内核"
    OP_UNREADABLE = "its tensors cannot be copied", "无法复制其张量"
    OP_CALIBRATING = "it moved a lot during the warm-up", "预热期间变化较大"
    OP_NOT_REPLAYED = "it could not be replayed", "无法回放"
    OP_NO_EVIDENCE = "there is nothing to compare", "没有可比较的数据"
    OP_UNPAIRED = "the other report has no verdict on it", "另一份报告没有对它的判定"
    OP_SWAPPED = (
        "msprobe lists it for moving when two inputs were swapped, as a sound operator does",
        "msprobe 因交换两个输入值后结果变化而列出它，但正常算子也会如此",
    )


class CheckDetail(Sentence):
    OP_SCALED = (
        "on average it is {bias:percent} off in one direction",
        "平均单向偏差 {bias:percent}",
    )
    OP_CALLS = "{failed} of its {calls} calls fail", "{calls} 次调用中有 {failed} 次未通过"
    OP_FIXED = "training went on with the reference's result", "训练改用了参考结果"
    OP_REPRODUCE = (
        "probeboard reproduce writes a script for the kernel's vendor, and "
        "OpCheck(fix=[{operator}]) shows whether the loss recovers without it.",
        "probeboard reproduce 可生成交给算子提供方的复现脚本；"
        "OpCheck(fix=[{operator}]) 可验证替换该算子后损失能否恢复。",
    )
