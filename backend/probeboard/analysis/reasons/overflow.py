"""Why the overflow analysis names a call."""

from probeboard.core.sentences import Sentence


class OverflowReason(Sentence):
    BORN = (
        "{value} is born here, in {dtype}, from finite inputs",
        "{value} 在此处由有限的输入产生，类型为 {dtype}",
    )
    BORN_TOO_LARGE = (
        "{value} is born here: the result of inputs up to {largest:number} does not fit in "
        "{dtype}, whose maximum is {limit:number}",
        "{value} 在此处产生：输入最大为 {largest:number}，结果超出 {dtype} 的最大值 {limit:number}",
    )
    BORN_FROM_SCALAR = (
        "{value} is born here, in a call whose scalar argument {argument} is {given}",
        "{value} 在此处产生，该调用的标量参数 {argument} 为 {given}",
    )
    FIRST_SEEN = (
        "{value} is first seen here, in {dtype}, but the values of an input were not recorded",
        "{value} 首次出现于此处，类型为 {dtype}，但有输入的数值未被记录",
    )
    BORN_FROM_MASK = (
        "{value} is born here from a -inf mask, as when a whole row is masked",
        "{value} 在此处由 -inf 掩码产生，例如整行都被掩盖",
    )
    BORN_UNRECORDED = (
        "{value} is born in unrecorded code just before this call, and arrives in {name}",
        "{value} 产生于此调用之前未记录的代码，经 {name} 传入",
    )
    ARRIVES_IN_INPUT = (
        "input {name} already holds {value}, and no recorded call made it",
        "输入 {name} 已含有 {value}，且不是任何已记录的调用产生的",
    )
    ARRIVES_IN_PARAMETER = (
        "parameter {name} already holds {value}",
        "权重 {name} 已含有 {value}",
    )
    ARRIVES_FROM_PEER = (
        "{value} is received here, though no peer in the dump is seen to send it",
        "此处收到 {value}，但未见任何已记录的对端发出它",
    )
    SATURATED = (
        "values sit at {limit:number}, the maximum of {dtype}, as on a device that saturates "
        "instead of giving Inf",
        "数值停在 {dtype} 的最大值 {limit:number}，如同设备以饱和代替 Inf",
    )
    MASK_ESCAPES = (
        "this -inf mask is not absorbed: it reaches the loss or a gradient",
        "此 -inf 掩码未被吸收：它传到了损失或梯度",
    )
    HARMLESS_MASK = (
        "a deliberate -inf mask",
        "有意设置的 -inf 掩码",
    )
    HARMLESS_UNINITIALISED = (
        "{value} in a buffer that has not been written yet",
        "{value} 位于尚未写入的缓冲区",
    )
    HARMLESS_GONE = (
        "{value} is gone before it reaches an output, the loss or a gradient",
        "{value} 在传到输出、损失或梯度之前已消失",
    )


class OverflowDetail(Sentence):
    """What a capture adds to the reason."""

    NONFINITE_COUNT = (
        "{count} of its {size} values are not finite",
        "其 {size} 个值中有 {count} 个不是有限值",
    )
