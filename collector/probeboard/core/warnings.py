"""Every warning, in English and in Chinese. Captures and results keep the codes, so they stay."""

from __future__ import annotations

from probeboard.core.errors import InputError
from probeboard.core.messages import Wording


def warning_of(error: InputError) -> str:
    return Warn.UNREADABLE.about(error.file, cause=error.cause)


class Warn(Wording):
    """About a file or a run, which `about` puts first."""

    # Files
    UNREADABLE = "{cause}.", "{cause}。"
    UNREADABLE_TENSORS = (
        "{cause}. The same goes for {count:,} more of its tensors.",
        "{cause}。另有 {count:,} 个张量也是如此。",
    )
    STEP_LEFT_OUT = "{cause}. Its step is left out.", "{cause}。该 step 已略去。"
    FILE_MISSING = "the file is missing.", "文件缺失。"
    FILE_EMPTY = "it holds no records.", "其中没有任何记录。"
    FOLDER_EMPTY = "the folder holds no records.", "该目录中没有任何记录。"
    NO_STEP = "it holds no step.", "其中没有任何 step。"
    CUT_RECORDS = (
        "the file is cut off. Its {count:,} complete records were used.",
        "文件被截断，已使用其中 {count:,} 条完整记录。",
    )
    CUT_ENTRIES = (
        "the file is cut off. Its complete entries were used.",
        "文件被截断，已使用其中完整的条目。",
    )
    CUT_LINES = (
        "the file is cut off. Its complete lines were used.",
        "文件被截断，已使用其中完整的行。",
    )
    CUT_AT_LINE = "the file is cut off at line {line}.", "文件在第 {line} 行被截断。"
    CUT_CALLS = (
        "{cause}. Its {count:,} calls so far were used.",
        "{cause}。已使用此前的 {count:,} 次调用。",
    )
    CUT_HISTORY = "{cause}. What comes before that was read.", "{cause}。已读取此前的内容。"
    LINE_SKIPPED = (
        "line {line} is taken for a note, and skipped.",
        "第 {line} 行被视为备注，已跳过。",
    )
    NO_WHOLE_TENSORS = (
        "it is missing, so no whole tensor was used.",
        "文件缺失，因此未使用完整张量。",
    )
    START_UNREADABLE = "it is not a JSON object, and was left out.", "它不是 JSON 对象，已略去。"
    KERNEL_UNKNOWN = (
        "{mapping} does not say which kernel it is of.",
        "{mapping} 没有说明它属于哪个 kernel。",
    )
    EXCEPTION_DUMP = (
        "an exception dump keeps only weights and the inputs of a kernel that failed, so the rest "
        "of the step is not in the dump.",
        "异常 dump 只保留权重和出错 kernel 的输入，该 step 的其余部分不在 dump 中。",
    )
    OVERFLOW_DUMP = (
        "an overflow dump keeps only the kernels that overflowed, so the rest of the step is not "
        "in the dump.",
        "溢出 dump 只保留发生溢出的 kernel，该 step 的其余部分不在 dump 中。",
    )

    # msprobe's dumps
    UNRANKED_LEFT_OUT = (
        "left out, as it has no rank and others do.",
        "它没有 rank 而其他文件有，已略去。",
    )
    UNRANKED_NUMBERED = (
        "{count} processes without a rank wrote here. They are numbered as ranks, in the order of "
        "their process ids.",
        "有 {count} 个没有 rank 的进程写入此处，已按进程号顺序编为 rank。",
    )
    MSPROBE_FAILED = (
        "msprobe failed to record the calls that this file lists.",
        "msprobe 未能记录此文件列出的调用。",
    )
    VALUES_UNWRITTEN = (
        "{count:,} tensors have no values, because the run ended before they were written.",
        "{count:,} 个张量没有数值，因为运行在写入之前就已结束。",
    )
    SORTED_BY_NAME = (
        "its records are sorted by name, so the order in which they ran is lost and the first "
        "suspect may not be the cause. Use the file as msprobe wrote it.",
        "记录按名称排序，执行顺序已丢失，首个疑点未必是根因。请使用 msprobe 写出的原始文件。",
    )
    OVERFLOW_TASK = (
        "the overflow_check task keeps only its first few non-finite calls, so the rest of the "
        "step is not in the dump.",
        "overflow_check 任务只保留最先出现的几个非有限值调用，该 step 的其余部分不在 dump 中。",
    )
    FOLDERS_MERGED = (
        "rank {rank} has {count} folders. They are read as one run, and {last} wins where steps "
        "repeat.",
        "rank {rank} 有 {count} 个目录，已按同一次运行读取；step 重复时以 {last} 为准。",
    )

    # What a run lacks
    STILL_RUNNING = "this rank's run has not ended yet.", "该 rank 仍在运行。"
    NOT_ENDED = "this rank's run has not ended, or was killed.", "该 rank 尚未结束，或已被终止。"
    END_UNREADABLE = (
        "it is not a JSON object, so this rank may have died.",
        "它不是 JSON 对象，该 rank 可能已异常退出。",
    )
    RANK_DIED = "this rank's run died of {error}.", "该 rank 因 {error} 异常退出。"
    START_MISSING = (
        "it lacks {file}, so it cannot show that the run ended.",
        "缺少 {file}，无法确认运行已结束。",
    )
    RANK_LACKS_STEPS = (
        "rank {rank} lacks {count:,} of its steps, such as step {step}.",
        "rank {rank} 缺少 {count:,} 个 step，例如 step {step}。",
    )
    LACKS_RANKS = (
        "it lacks {count:,} of its ranks, such as rank {rank}.",
        "缺少 {count:,} 个 rank，例如 rank {rank}。",
    )
    STEP_LACKS_RANKS = "step {step} lacks rank {ranks}.", "step {step} 缺少 rank {ranks}。"
    RANKS_STOP_APART = (
        "a rank stops at step {first}, and another goes on to {last}.",
        "有的 rank 停在 step {first}，有的则运行到 {last}。",
    )

    # Comparisons
    SNAPSHOTS_LEFT_OUT = (
        "it lacks {names}, so these are left out.",
        "缺少 {names}，这些未参与比对。",
    )
    BASELINE_LACKS = (
        "it lacks {names}, so these are judged with no baseline.",
        "缺少 {names}，这些在没有基线的情况下判定。",
    )
    RENUMBERED = (
        "its {axis} {ours} is compared with {axis} {theirs} of {golden}.",
        "它的 {axis} {ours} 与 {golden} 的 {axis} {theirs} 比对。",
    )
    NO_STEP_COMPARED = "no step could be compared.", "没有可比对的 step。"
    ONLY_STRUCTURE = (
        "neither dump holds values, so only the structure was compared.",
        "两份 dump 都没有数值，因此只比对了结构。",
    )
    FEW_PAIRED = (
        "only {count:,} of {total:,} values have a counterpart.",
        "{total:,} 个值中只有 {count:,} 个完成配对。",
    )
    FEW_CHECKED = (
        "only {count:,} of {total:,} tensors could be checked; the dumps share no readable tensor, "
        "statistics or checksum for the rest.",
        "{total:,} 个张量中只有 {count:,} 个可以检查；其余没有两侧都可读的张量、统计量或校验和。",
    )
    WEIGHTS_RENAMED = (
        "weights are renamed in {golden}: {names}.",
        "权重在 {golden} 中改了名：{names}。",
    )
    MAPPING_UNUSED = (
        "`{line}` matches nothing, since the {run} run has no {name}.{hint}",
        "`{line}` 没有匹配项，因为 {run} 运行中没有 {name}。{hint}",
    )
    NEAREST_NAME = " The nearest name is {name}.", "最接近的名称是 {name}。"
    EXPERIMENT_FAILED = (
        "An experiment ({experiment}) could not be done: {cause}.",
        "实验（{experiment}）未能完成：{cause}。",
    )
    RULE_UNUSED = "the rule {rule} matches nothing.", "规则 {rule} 没有匹配项。"
    LOSS_SCALED = (
        "its gradients are {factor:number} times the golden run's, as under loss scaling. They are "
        "compared with that factor divided out.",
        "它的梯度是标杆的 {factor:number} 倍，符合 loss 缩放的特征。比对时已除去该倍数。",
    )
    TF32_ON = (
        "TF32 or HF32 was on, so its float32 products are held to 11 bits. Turn it off to find "
        "smaller faults.",
        "开启了 TF32 或 HF32，float32 乘法按 11 位精度判定。关闭后可以发现更小的错误。",
    )
    WEIGHTS_ROUNDED = (
        "{count:,} weights were rounded to 16 bits on one side.",
        "{count:,} 个权重在一侧被舍入到 16 位。",
    )
    NONFINITE_GONE = (
        "{name} holds NaN or Inf in one run only, but the result of its module agrees.",
        "{name} 只在一次运行中含有 NaN 或 Inf，但其所在模块的结果一致。",
    )
    NEAR_TIE_FLIPPED = (
        "rounding decides a near-tie the other way at {where}. That is no fault, but what depends "
        "on the choice differs from there on.",
        "在 {where} 处，舍入使几乎并列的选择倒向另一边。这不是错误，但依赖该选择的值从此不同。",
    )

    # Parallel layouts
    JOINED_WITHOUT_RANKS = (
        "step {step} lacks rank {ranks}, so only what the others hold whole was compared.",
        "step {step} 缺少 rank {ranks}，因此只比对了其余 rank 完整持有的值。",
    )
    TENSORS_UNJOINED = (
        "{count:,} of a step's {total:,} tensors cannot be joined from its ranks, and were not "
        "checked. The first is {name}.",
        "一个 step 的 {total:,} 个张量中有 {count:,} 个无法由各 rank 合并，未做检查。"
        "第一个是 {name}。",
    )
    FLAT_BUFFERS_UNJOINED = (
        "its optimizer steps tensors that no module owns, such as flat buffers, which cannot be "
        "joined into weights. Their updates were not checked.",
        "优化器更新的张量不属于任何模块（如扁平缓冲区），无法合并为权重，这些更新未做检查。",
    )
    HINT_UNUSED = "`{pattern}` matches no module of {run}.", "`{pattern}` 不匹配 {run} 的任何模块。"
    RANKS_SHARE_NOTHING = (
        "no two of its ranks share a weight or a collective.",
        "各 rank 之间没有共同的权重或集合通信。",
    )
    NO_OPTIMIZER_STEP = (
        "it has no optimizer step, so gradients were not checked.",
        "没有优化器步骤，因此未检查梯度。",
    )

    # The other analyses
    FEW_STATISTICS = (
        "only {count:,} of {total:,} tensors have the statistics that show NaN and Inf.",
        "{total:,} 个张量中只有 {count:,} 个带有能反映 NaN 与 Inf 的统计量。",
    )
    RESULT_UNMEASURED = (
        "{name} is a result of the run, and has no statistics.",
        "{name} 是运行的结果，但没有统计量。",
    )
    FEW_CALLS_CHECKED = (
        "only {count:,} of {total:,} calls were checked.",
        "{total:,} 次调用中只检查了 {count:,} 次。",
    )
    FAIL_ALIKE = (
        "{count:,} calls fail alike in both reports.",
        "{count:,} 次调用在两份报告中同样失败。",
    )
    NOTHING_TRAINED = "it holds no step that trained.", "其中没有实际训练过的 step。"
    STEPS_UNSHARED = (
        "{count:,} of its steps are not in the other run.",
        "它有 {count:,} 个 step 不在另一次运行中。",
    )
    LACKS_GOLDEN_STEPS = (
        "it lacks {count:,} of the golden run's steps, from {step} on.",
        "缺少标杆运行的 {count:,} 个 step，从 {step} 开始。",
    )
    LACKS_GOLDEN_CURVES = (
        "it lacks {count:,} of the golden run's {quantity}s, such as {name}.",
        "缺少标杆运行的 {count:,} 条 {quantity} 曲线，例如 {name}。",
    )
    EXTRA_CURVES = (
        "it has {count:,} parameters that the golden run lacks, such as {name}.",
        "比标杆运行多出 {count:,} 个参数，例如 {name}。",
    )
    RANKS_UNSHARED = (
        "they share {count} of {total} ranks.",
        "{total} 个 rank 中只有 {count} 个是共有的。",
    )
    FEW_POINTS_PAIRED = "only {count:,} values have a counterpart.", "只有 {count:,} 个值完成配对。"
    MORE_WARNINGS = "{count:,} more warnings are not listed.", "另有 {count:,} 条警告未列出。"


class Notice(Wording):
    """What the collector says as it records."""

    RECORDING_FAILED = (
        "Something was not recorded ({error}: {cause}).",
        "有内容未能记录（{error}: {cause}）。",
    )
    CANNOT_WRITE = (
        "The capture cannot be written ({cause}). Training goes on, and what cannot be written is "
        "lost.",
        "无法写入采集数据（{cause}）。训练继续进行，写不进去的内容会丢失。",
    )
    NOTHING_RECORDED = "Nothing was recorded: {cause}.", "没有记录任何内容：{cause}。"
    NO_RANK_CHOSEN = (
        "Nothing was recorded: ranks={ranks} matches none of the run's {count}, which count "
        "from 0.",
        "没有记录任何内容：ranks={ranks} 不匹配该运行的 {count} 个 rank（从 0 开始编号）。",
    )
    NO_STEP_FINISHED = "No step was finished: {cause}.", "没有完成任何 step：{cause}。"
    NO_CALL_RECORDED = "No call was recorded in this step.", "该 step 没有记录到任何调用。"
    NO_OPERATOR_CHECKED = "No operator was checked.", "没有检查任何算子。"
    STEP_ENDED_EARLY = "The step ended early, with {error}.", "该 step 因 {error} 提前结束。"
    STEP_NESTED = (
        "A step was begun inside another. They count as one.",
        "一个 step 在另一个之内开始，二者按一个计。",
    )
    PATTERN_UNMATCHED = (
        "In {option}, {pattern} matched no {what}.",
        "{option} 中的 {pattern} 没有匹配任何{what}。",
    )
    TOKEN_INPUT_UNFOUND = (
        "In tokens, {name} is not an argument that holds the model's {part}.",
        "tokens 中的 {name} 不是模型中携带 {part} 的参数。",
    )
    CALL_UNKNOWN = "No call was named {call}.{phase}.", "没有名为 {call}.{phase} 的调用。"
    SAVED_OUTSIDE_STEP = (
        "{name} was not saved, as no step was running.",
        "{name} 未保存，因为当时没有正在运行的 step。",
    )
    MODEL_NOT_CALLED = (
        "No module of the model that the probe was given was seen to be called.",
        "没有观察到传给探针的模型中有任何模块被调用。",
    )
    FORWARD_CALLED = (
        "{module}: its {method} was called directly, so it has no record of its own. Call the "
        "module itself.",
        "{module}：它的 {method} 被直接调用，因此没有自己的记录。请调用模块本身。",
    )
    VALUES_UNREAD = "The values of {what} were not read.", "未读取{what}的数值。"
    REFERENCE_UNREADABLE = (
        "The reference {file} cannot be read in full ({cause}).",
        "无法完整读取参考数据 {file}（{cause}）。",
    )
    NOT_ISOLATED = (
        "Modules that were not isolated, as {cause}: {count:,} ({modules}).",
        "因{cause}而未能隔离的模块：{count:,} 个（{modules}）。",
    )
    NOT_REPLACED = (
        "Modules that were not replaced, as {cause}: {count:,} ({modules}).",
        "因{cause}而未能替换的模块：{count:,} 个（{modules}）。",
    )
    WORK_NOT_AWAITED = (
        "The results of {operator} were not read where the script did not wait for that call's own "
        "work.",
        "脚本没有等待 {operator} 自身的 work 时，其结果未被读取。",
    )
    HANDLE_NOT_AWAITED = (
        "The results of {operator} were not read where the script did not wait for that call's own "
        "handle.",
        "脚本没有等待 {operator} 自身的 handle 时，其结果未被读取。",
    )
    INSIDE_COMPILE = (
        "Calls inside torch.compile were not recorded. inside_compiled=True records the modules.",
        "torch.compile 内部的调用未被记录。inside_compiled=True 可记录其中的模块。",
    )
    OPERATORS_COMPILED = (
        "Inside torch.compile, modules were recorded but operators were not.",
        "torch.compile 内部只记录了模块，未记录算子。",
    )
    TAPS_HARMLESS = (
        "The taps inside torch.compile left a compiled module's result the same to the bit.",
        "torch.compile 内部的探针未改变已编译模块的结果，逐位相同。",
    )
    TAPS_CHANGED = (
        "The taps inside torch.compile changed the result of {module} by {error:percent}, as "
        "rounding in other kernels can.",
        "torch.compile 内部的探针使 {module} 的结果变化了 {error:percent}，在舍入范围内。",
    )
    TAPS_HID = (
        "The taps inside torch.compile changed the result of {module} by {error:percent}, which is "
        "more than rounding. They may hide a fault of the compiler: capture without them too.",
        "torch.compile 内部的探针使 {module} 的结果变化了 {error:percent}，超出舍入范围。"
        "它们可能掩盖了编译器的问题：请再不加探针采集一次。",
    )
    TAPS_NOT_COMPARED = (
        "Whether the taps inside torch.compile changed the result is not known, as a function was "
        "compiled and no module. Compare this with a capture without them.",
        "编译的是函数而非模块，因此无法得知 torch.compile 内部的探针是否改变了结果。"
        "请与不加探针的采集比对。",
    )
    INSIDE_TORCHSCRIPT = (
        "Calls inside TorchScript were not recorded.",
        "TorchScript 内部的调用未被记录。",
    )
    INSIDE_FUSED_PATH = (
        "Operators inside {module} were not recorded in inference, as that would turn off its "
        'fused path. level="kernel" sees them.',
        '推理时未记录 {module} 内部的算子，否则会关闭其融合路径。level="kernel" 可以看到它们。',
    )
    INSIDE_GRAPH = (
        "{name} was compiled, so the calls inside it were not recorded. Run it uncompiled to see "
        "them, or dump its kernels with dump_graph.",
        "{name} 已被编译，其内部的调用未被记录。请不编译运行，或用 dump_graph 导出其 kernel。",
    )
    NO_BACKWARD_HOOKS = (
        "This MindSpore has no hooks on autograd's nodes, so of the backward pass only the "
        "parameters' gradients were recorded.",
        "此版本的 MindSpore 不支持自动微分节点上的钩子，反向过程只记录了参数的梯度。",
    )
    NO_DISPATCH_MODE = (
        "This MindSpore has no dispatch mode: level op ran.",
        "此版本的 MindSpore 没有 dispatch mode，已按 op 级别采集。",
    )


class Clause(Wording):
    """A part of a warning. Many are also the causes of errors."""

    NO_COUNTERPART = "the reference has no counterpart", "参考数据中没有对应项"
    NOT_KEPT = "the reference kept no tensor", "参考数据未保存张量"
    NO_GOLDEN_GRADIENT = "the reference has no gradient", "参考数据中没有梯度"
    NOT_SEEN_CALLED = "they were not called, or ran compiled", "它们未被调用或以编译方式运行"
    OF_OTHER_SHAPE = "a value has another shape", "数值的形状不同"
    OF_OTHER_KIND = (
        "a value is a weight, or sharded, sparse, quantized or of another kind",
        "数值是权重，或是分片、稀疏、量化等其他类型的张量",
    )
    OUT_OF_RANGE = "a golden value does not fit in {dtype}", "标杆数值超出 {dtype} 的范围"
    IN_OTHER_ORDER = "a value has the golden elements in another order", "数值的元素顺序与标杆不同"
    MAY_BE_ANOTHER = "a value may mean something else in each run", "数值在两次运行中的含义可能不同"
    IS_MISSING = "the file is missing", "文件缺失"
    IS_EMPTY = "the file is empty", "文件为空"
    IS_CUT_OFF = "it is cut off", "文件被截断"
    IS_UNFINISHED = "it is cut off, or its step is still running", "文件被截断，或该 step 仍在运行"
    IS_DAMAGED = "the file is cut off or damaged", "文件被截断或已损坏"
    IS_DAMAGED_AFTER = (
        "the file is cut off or damaged after {name}",
        "文件在 {name} 之后被截断或已损坏",
    )
    IS_DAMAGED_AT = "it is damaged at byte {at:,}", "文件在第 {at:,} 字节处损坏"
    IS_CUT_OR_DAMAGED = "it is cut off or damaged", "被截断或已损坏"
    IS_NO_CAPTURE = "it is not a capture", "它不是采集文件"
    IS_NO_TENSOR_FILE = (
        "it is not a .npy, torch.save, safetensors or unencrypted MindSpore .ckpt file",
        "它不是 .npy、torch.save、safetensors 或未加密的 MindSpore .ckpt 文件",
    )
    IS_LFS_POINTER = (
        "it is a Git LFS pointer. Fetch the file with `git lfs pull`",
        "它是 Git LFS 指针。请用 `git lfs pull` 获取文件",
    )
    LEADS_OUTSIDE = "it is a link that leads outside the dump", "它是指向 dump 之外的链接"
    SYSTEM_REFUSES = "it cannot be read ({cause})", "无法读取（{cause}）"
    CANNOT_BE_READ = "it cannot be read: {cause}", "无法读取：{cause}"
    TENSOR_UNREADABLE = "{name} cannot be read: {cause}", "无法读取 {name}：{cause}"
    WRONG_CHECKSUM = "its data does not match its checksum", "数据与校验和不符"
    FAILS_CHECKSUM = (
        "the file is damaged: its data does not match its checksum",
        "文件已损坏：数据与校验和不符",
    )
    LACKS_BYTES = (
        "it needs {needed:,} bytes of data and has {present:,}",
        "需要 {needed:,} 字节的数据，实际只有 {present:,} 字节",
    )
    HAS_OTHER_SHAPE = (
        "it has shape {found}, but the dump says {stated}",
        "形状为 {found}，而 dump 中记录的是 {stated}",
    )
    MAP_PARAMETER = "{name} is a MapParameter, which is not read", "{name} 是 MapParameter，未读取"
    ONLY_WEIGHTS = "only its weights are read, not {names}", "只读取了权重，未读取 {names}"
    WRAPPED_TENSORS = (
        "the tensors within {names} are left out, as pickled code is never run",
        "{names} 中的张量已略去，因为从不执行 pickle 中的代码",
    )
    PICKLED_OBJECTS = (
        "{names} is left out, as pickled code is never run",
        "{names} 已略去，因为从不执行 pickle 中的代码",
    )

    NO_STEP_CHOSEN = (
        "steps={steps} matches none of the steps that ran, {first} to {last}",
        "steps={steps} 不匹配已运行的任何 step（{first} 至 {last}）",
    )
    EVERY_UNMATCHED = (
        "every={every} matches none of the steps that ran",
        "every={every} 不匹配已运行的任何 step",
    )
    NO_STEP_BEGUN = (
        "no step was begun. Put each one inside `with probe.step():`",
        "没有开始任何 step。请把每一步放在 `with probe.step():` 之内",
    )
    SWITCHED_OFF = "recording was switched off in every step", "每个 step 都关闭了记录"
    OPTIMIZER_IDLE = "the optimizer was not seen to step", "没有观察到优化器更新"
    NO_OPERATOR_RAN = "no operator ran", "没有运行任何算子"
    ANY_CALL = "call", "调用"
    ANY_OPERATOR = "operator and no module", "算子或模块"
    ANY_MODULE = "module and no parameter", "模块或参数"
    LAZY_PARAMETERS = "parameters that are not yet initialised", "尚未初始化的参数"
    TENSORS_OF_DTYPE = "{dtype} tensors", " {dtype} 张量"
    TENSORS_OF_CLASS = "tensors of the class {name}", " {name} 类张量"
    META_TENSORS = "meta tensors", " meta 张量"
    FREED_TENSORS = "tensors whose storage was freed", "存储已释放的张量"
    TRANSFORMED_TENSORS = (
        "tensors inside vmap, grad or another torch.func transform",
        " vmap、grad 等 torch.func 变换内的张量",
    )
    GRAPHED_TENSORS = "tensors inside a CUDA or ACL graph", " CUDA 或 ACL graph 内的张量"
    SPARSE_TENSORS = "sparse tensors of over {count:,} elements", "超过 {count:,} 个元素的稀疏张量"
