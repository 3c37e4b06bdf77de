"""Why a comparison names a call."""

from probeboard.core.sentences import Sentence


class Reason(Sentence):
    ARGUMENT_CHANGED = (
        "argument {name} is {target} in the target and {golden} in the golden run",
        "参数 {name} 在待测运行中为 {target}，在标杆运行中为 {golden}",
    )
    SETTING_CHANGED = (
        "setting {name} is {target} in the target and {golden} in the golden run",
        "设置 {name} 在待测运行中为 {target}，在标杆运行中为 {golden}",
    )
    PARAMETER_DIFFERS = (
        "parameter {name} differs by {error:percent}",
        "权重 {name} 相差 {error:percent}",
    )
    PARAMETER_BITS_DIFFER = (
        "parameter {name} has the same dtype in both runs, but other values",
        "权重 {name} 在两次运行中数据类型相同，数值却不同",
    )
    WEIGHTS_PARTED = (
        "by step {step} the median weight differs by {error:percent} (healthy drift explains "
        "{bound:percent}), so earlier updates differed",
        "到第 {step} 步，权重误差的中位数为 {error:percent}（正常漂移可解释 {bound:percent}），"
        "说明此前的更新不同",
    )
    WEIGHT_ONLY_IN_TARGET = (
        "weight {name} is only in the target",
        "权重 {name} 只存在于待测一方",
    )
    WEIGHT_ONLY_IN_GOLDEN = (
        "weight {name} is missing from the target",
        "待测一方缺少权重 {name}",
    )
    INPUT_DIFFERS = (
        "{name} differs by {error:percent} on arrival, so the data or the unrecorded code that "
        "made it differs",
        "{name} 传入时已相差 {error:percent}，说明数据或生成它的未记录代码不同",
    )
    INPUT_BITS_DIFFER = (
        "{name} has another checksum on arrival",
        "{name} 传入时校验和已不同",
    )
    DATA_DIFFERS = (
        "{name} holds other integers on arrival, so the runs were given different data",
        "{name} 传入时整数值已不同，说明两次运行的数据不同",
    )
    INTEGERS_DIFFER = (
        "{name} holds other integers or flags, and no near-tie explains it",
        "{name} 的整数或布尔值不同，且无法用近似并列解释",
    )
    RANDOM_DRAW = (
        "the runs draw different random numbers here, as for a dropout mask, so the output "
        "differs by {error:percent}",
        "两次运行在此处抽到不同的随机数（如 dropout 掩码），输出因此相差 {error:percent}",
    )
    IN_ANOTHER_ORDER = (
        "{name} seems to hold the same values in another order, as if transposed or permuted",
        "{name} 似乎数值相同而顺序不同，像是经过转置或重排",
    )
    MADE_UNSEEN = (
        "this module's own code hands on a value, as {name}, that differs by {error:percent}",
        "此模块自身代码传出的值（作为 {name}）相差 {error:percent}",
    )
    OUTPUT_DIFFERS = (
        "{name} differs by {error:percent} while the inputs agree",
        "输入一致，{name} 却相差 {error:percent}",
    )
    BACKWARD_DIFFERS = (
        "gradient {name} differs by {error:percent} while the forward call and the arriving "
        "gradient agree",
        "前向调用和传入的梯度都一致，梯度 {name} 却相差 {error:percent}",
    )
    OUTPUT_BITS_DIFFER = (
        "{name} has another checksum while the inputs agree, and checksums cannot tell whether "
        "rounding explains it",
        "输入一致，{name} 的校验和却不同，而校验和无法判断是否由舍入引起",
    )
    TOO_LARGE = (
        "{name} is {error:percent} too large throughout, a one-sided error",
        "{name} 整体偏大 {error:percent}，属单向误差",
    )
    TOO_SMALL = (
        "{name} is {error:percent} too small throughout, a one-sided error",
        "{name} 整体偏小 {error:percent}，属单向误差",
    )
    TOO_HIGH = (
        "{name} is too high by {error:percent} of its size, a one-sided error",
        "{name} 整体偏高，偏移量为其大小的 {error:percent}，属单向误差",
    )
    TOO_LOW = (
        "{name} is too low by {error:percent} of its size, a one-sided error",
        "{name} 整体偏低，偏移量为其大小的 {error:percent}，属单向误差",
    )
    VALUE_DIFFERS = (
        "{name} differs by {error:percent}",
        "{name} 相差 {error:percent}",
    )
    GRADIENT_DIFFERS = (
        "the gradient of {name} differs by {error:percent}",
        "{name} 的梯度相差 {error:percent}",
    )
    GRADIENT_ONLY_IN_TARGET = (
        "a gradient flows back through {name} in the target, but not in the golden run",
        "梯度在待测运行中经 {name} 回传，在标杆运行中没有",
    )
    GRADIENT_ONLY_IN_GOLDEN = (
        "no gradient flows back through {name} in the target: it is detached or frozen",
        "待测运行中没有梯度经 {name} 回传：它被分离或冻结了",
    )
    UPDATE_DIFFERS = (
        "the optimizer's update of {name} differs by {error:percent} while the gradient agrees",
        "梯度一致，优化器对 {name} 的更新却相差 {error:percent}",
    )
    UPDATE_FACTOR_CHANGED = (
        "in the optimizer's update of {name}, {operator} takes {target} in the target and "
        "{golden} in the golden run",
        "优化器更新 {name} 时，{operator} 的参数在待测运行中为 {target}，在标杆运行中为 {golden}",
    )
    UPDATED_OTHERWISE = (
        "the optimizer updates {name} by other operations than in the golden run",
        "优化器更新 {name} 所用的运算与标杆运行不同",
    )
    UPDATED_ONLY_IN_TARGET = (
        "the optimizer updates {name} only in the target",
        "优化器只在待测运行中更新 {name}",
    )
    UPDATED_ONLY_IN_GOLDEN = (
        "the optimizer does not update {name} in the target",
        "待测运行的优化器没有更新 {name}",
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
    ONLY_IN_TARGET = "{name} runs only in the target", "{name} 只在待测运行中执行"
    ONLY_IN_GOLDEN = "{name} runs only in the golden run", "{name} 只在标杆运行中执行"
    WRITTEN_OTHERWISE = (
        "the target runs {target} where the golden run has {golden}",
        "待测运行执行 {target}，标杆运行则执行 {golden}",
    )
    OUTPUT_EXCEEDS = (
        "{name} differs by {error:percent}, which is more than the call's inputs explain",
        "{name} 相差 {error:percent}，超出了调用的输入所能解释的范围",
    )
    WORST_ROW = (
        "row {index} of {name} is off by {error:percent}, though the tensor as a whole agrees",
        "{name} 整体一致，但第 {index} 行相差 {error:percent}",
    )
    WORST_COLUMN = (
        "column {index} of {name} is off by {error:percent}, though the tensor as a whole agrees",
        "{name} 整体一致，但第 {index} 列相差 {error:percent}",
    )
    WORST_ELEMENT = (
        "element {index} of {name} is off by {error:percent}, though the tensor as a whole agrees",
        "{name} 整体一致，但元素 {index} 相差 {error:percent}",
    )
    MASK_DIFFERS = "the mask differs", "掩码不同"
    LABELS_DIFFER = "the labels differ", "标签不同"
    POSITIONS_DIFFER = "the positions differ", "位置不同"
    ATTENTION_DIFFERS = (
        "the two runs compute attention in different ways, with different results",
        "两次运行以不同方式计算注意力，结果也不同",
    )
    CLIPPED_ONLY_IN_TARGET = (
        "the gradients are clipped only in the target",
        "只有待测运行裁剪了梯度",
    )
    CLIPPED_ONLY_IN_GOLDEN = (
        "the gradients are clipped only in the golden run",
        "只有标杆运行裁剪了梯度",
    )
    STATE_CHANGED = (
        "the optimizer's {name} is {target} in the target and {golden} in the golden run",
        "优化器的 {name} 在待测运行中为 {target}，在标杆运行中为 {golden}",
    )
    NO_BACKWARD = (
        "the target runs no backward pass in this step, and the golden run does",
        "这一步中标杆运行执行了反向传播，待测运行没有",
    )
    NO_OPTIMIZER_STEP = (
        "the target's optimizer takes no step here, and the golden run's does",
        "这一步中标杆运行的优化器执行了更新，待测运行的没有",
    )
