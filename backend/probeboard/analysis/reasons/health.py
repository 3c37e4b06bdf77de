"""What is said of a monitored run."""

from probeboard.core.sentences import Sentence


class Subject(Sentence):
    """The code is `of_` and the quantity."""

    OF_WEIGHT = "the weight {name}", "权重 {name}"
    OF_ACTIVATION = "the activation of {name}", "{name} 的激活值"
    OF_SCALAR = "the {name}", "{name}"
    OF_ACTIVATION_GRADIENT = "the gradient of the activation of {name}", "{name} 激活值的梯度"
    OF_LOCAL_GRADIENT = (
        "the gradient of {name}, before reduction and clipping",
        "{name} 在规约和裁剪之前的梯度",
    )
    OF_GRADIENT = "the gradient of {name}, as the optimizer got it", "优化器收到的 {name} 的梯度"
    OF_FIRST_MOMENT = "the optimizer's first moment for {name}", "优化器中 {name} 的一阶动量"
    OF_SECOND_MOMENT = "the optimizer's second moment for {name}", "优化器中 {name} 的二阶动量"
    OF_UPDATE = "the update of {name}", "{name} 的更新量"
    OF_UPDATED_WEIGHT = "the weight {name}, after its update", "更新后的权重 {name}"


class Symptom(Sentence):
    TURNS_NONFINITE = "it is the first to hold {value}", "最先出现 {value}"
    KEEPS_OVERFLOWING = (
        "it overflows at every loss scale tried, so {count} steps in a row are skipped",
        "在尝试过的每个损失缩放下都溢出，连续 {count} 步被跳过",
    )
    JUMPS = (
        "it jumps to {value:number}, from at most {usual:number} in the steps before",
        "跃升至 {value:number}，而此前若干步至多为 {usual:number}",
    )
    CLIMBS = (
        "it starts to climb from {usual:number}, and is {value:number} by step {step}",
        "从 {usual:number} 开始攀升，到第 {step} 步已达 {value:number}",
    )
    LEAPS = (
        "its size goes from {usual:number} to {value:number} by step {step}, after changing slowly",
        "大小此前变化缓慢，到第 {step} 步却从 {usual:number} 变为 {value:number}",
    )
    RATE_JUMPS = (
        "it jumps to {value:number} from at most {usual:number}, and step {step} goes wrong",
        "从至多 {usual:number} 跃升至 {value:number}，训练随后在第 {step} 步出现异常",
    )
    VANISHES = (
        "it vanishes, from {usual:number} to {value:number}, and stays so",
        "从 {usual:number} 降到 {value:number}，此后持续消失",
    )
    ALWAYS_VANISHED = (
        "it is never over {share:number} of the largest gradient",
        "从未超过最大梯度的 {share:number} 倍",
    )
    ALWAYS_ZERO = (
        "it is zero in every step, so nothing is learnt",
        "每一步都为零，因此学不到任何东西",
    )
    NOT_OPTIMIZED = (
        "it never moves: it requires a gradient, but the optimizer does not hold it",
        "从不变化：它需要梯度，却不在优化器中",
    )
    GETS_NO_GRADIENT = (
        "it does not move from here on, as no gradient reaches it",
        "从此不再变化，因为没有梯度传到它",
    )
    RATE_IS_ZERO = (
        "it does not move from here on, as its learning rate is 0",
        "从此不再变化，因为它的学习率为 0",
    )
    UPDATE_ROUNDED_AWAY = (
        "it never moves, as its updates are too small for {dtype}",
        "从不变化，因为更新量小于 {dtype} 的精度",
    )
    STOPS_TRAINING = (
        "it does not move from here on, as requires_grad was turned off",
        "从此不再变化，因为 requires_grad 被关闭",
    )
    STANDS_STILL = (
        "it does not move from here on, though other weights do",
        "从此不再变化，而其他权重仍在更新",
    )
    LEAVES_REPLICAS = (
        "it is {value:number} here and {usual:number} on rank {peer}, and their weights part",
        "本卡为 {value:number}，rank {peer} 为 {usual:number}，两者的权重从此不同",
    )
    UNLIKE_PEERS = (
        "it is {value:number} here and {usual:number} on other ranks, and stays apart",
        "本卡为 {value:number}，其他卡为 {usual:number}，且持续偏离",
    )
    ON_MANY_RANKS = "{count} ranks show this", "共有 {count} 张卡出现此情况"
    CURVES_PART = (
        "it is {target:number} in the target and {golden:number} in the golden run, which is "
        "{error:percent} apart where {bound:percent} is explained",
        "待测运行中为 {target:number}，标杆运行中为 {golden:number}，相差 {error:percent}，"
        "而可解释的范围是 {bound:percent}",
    )
    CURVES_DRIFT = (
        "it drifts apart from here, to a mean of {target:number} against {golden:number}",
        "从此逐渐偏离，均值为 {target:number}，标杆运行为 {golden:number}",
    )
    VALUES_UNEQUAL = (
        "it is {target:number} in the target and {golden:number} in the golden run",
        "待测运行中为 {target:number}，标杆运行中为 {golden:number}",
    )
    TARGET_HAS_MORE = (
        "the target has {count} parameters that the golden run lacks, such as {name}",
        "待测运行比标杆运行多出 {count} 个参数，例如 {name}",
    )
    DIRECTIONS_PART = (
        "only {share:percent} of its signs agree with the golden run's",
        "只有 {share:percent} 的符号与标杆运行一致",
    )


class HealthHeadline(Sentence):
    """The code is `health_` and the verdict."""

    HEALTH_CLEAN = "Training looks healthy.", "训练状态正常。"
    HEALTH_FAILED = "Training went wrong.", "训练出现异常。"


class HealthNote(Sentence):
    """What is worth knowing, and no fault."""

    WEIGHTS_FROZEN = (
        "Taken as frozen on purpose: {name} ({count} in all).",
        "视为有意冻结：{name}（共 {count} 个）。",
    )
    WEIGHTS_UNUSED = (
        "Not trained, as their module does not run: {name} ({count} in all).",
        "所在模块未运行，因此未被训练：{name}（共 {count} 个）。",
    )
    WEIGHTS_TOO_COARSE = (
        "Standing still, as their updates are rounded away: {name} ({count} in all).",
        "更新量被舍入掉，因此没有变化：{name}（共 {count} 个）。",
    )
    STEPS_SKIPPED = (
        "Steps that loss scaling skipped: {count}, from step {step} on.",
        "损失缩放跳过了 {count} 步，最早在第 {step} 步。",
    )
    RUN_TOO_SHORT = (
        "Only {count} steps are recorded, too few to tell a spike.",
        "只记录了 {count} 步，不足以判断尖峰。",
    )
