"""Why a comparison names a call."""

from probeboard.analysis.reasons.sentence import Sentence


class Reason(Sentence):
    ARGUMENT_CHANGED = (
        "argument {name} is {target} in the target and {golden} in the golden run",
        "参数 {name} 在待测运行中为 {target}，在标杆运行中为 {golden}",
    )
    PARAMETER_DIFFERS = (
        "parameter {name} differs by {error:percent}; rounding explains {bound:percent}",
        "权重 {name} 相差 {error:percent}；舍入只能解释 {bound:percent}",
    )
    PARAMETER_BITS_DIFFER = (
        "parameter {name} has the same dtype in both runs, but other values",
        "权重 {name} 在两次运行中数据类型相同，数值却不同",
    )
    INPUT_DIFFERS = (
        "input {name} differs by {error:percent} on arrival, so its data or the unrecorded code"
        " that made it differs; rounding explains {bound:percent}",
        "输入 {name} 传入时已相差 {error:percent}，说明数据或生成它的未记录代码不同；"
        "舍入只能解释 {bound:percent}",
    )
    INPUT_BITS_DIFFER = (
        "input {name} has another checksum on arrival",
        "输入 {name} 传入时校验和已不同",
    )
    OUTPUT_DIFFERS = (
        "output {name} differs by {error:percent} while the inputs agree; rounding explains "
        "{bound:percent}",
        "输入一致，输出 {name} 却相差 {error:percent}；舍入只能解释 {bound:percent}",
    )
    OUTPUT_BITS_DIFFER = (
        "output {name} has another checksum while the inputs agree; checksums cannot tell "
        "whether rounding explains it",
        "输入一致，输出 {name} 的校验和却不同；校验和无法判断是否由舍入引起",
    )
    VALUE_DIFFERS = (
        "{name} differs by {error:percent}; rounding explains {bound:percent}",
        "{name} 相差 {error:percent}；舍入只能解释 {bound:percent}",
    )
    GRADIENT_DIFFERS = (
        "the gradient of {name} differs by {error:percent}; rounding explains {bound:percent}",
        "{name} 的梯度相差 {error:percent}；舍入只能解释 {bound:percent}",
    )
    RECEIVED_DIFFERS = (
        "what it received differs by {error:percent}, though no peer in the dump sent a difference",
        "收到的数据相差 {error:percent}，但已记录的对端都没有发出有差异的数据",
    )
    SHAPE_DIFFERS = (
        "{name} has shape {target} in the target and {golden} in the golden run",
        "{name} 的形状在待测运行中为 {target}，在标杆运行中为 {golden}",
    )
    TARGET_NONFINITE = (
        "{name} holds NaN or Inf in the target, but not in the golden run",
        "{name} 在待测运行中含有 NaN 或 Inf，在标杆运行中没有",
    )
    GOLDEN_NONFINITE = (
        "{name} holds NaN or Inf in the golden run, but not in the target",
        "{name} 在标杆运行中含有 NaN 或 Inf，在待测运行中没有",
    )
    ONLY_IN_TARGET = (
        "{name} runs only in the target",
        "{name} 只在待测运行中执行",
    )
    ONLY_IN_GOLDEN = (
        "{name} runs only in the golden run",
        "{name} 只在标杆运行中执行",
    )
    BORN = (
        "{value} is born here, in {dtype}, from finite inputs",
        "{value} 在此处由有限的输入产生，类型为 {dtype}",
    )
    BORN_TOO_LARGE = (
        "{value} is born here: the result of inputs up to {largest:number} does not fit in "
        "{dtype}, whose maximum is {limit:number}",
        "{value} 在此处产生：输入最大为 {largest:number}，结果超出 {dtype} 的最大值 {limit:number}",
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
