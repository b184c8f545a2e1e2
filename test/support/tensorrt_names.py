"""Lists what a real TensorRT module offers, for the classes that we use."""

ENUMS = [
    "BuilderFlag",
    "DataType",
    "DeviceType",
    "LayerInformationFormat",
    "LayerType",
    "MemoryPoolType",
    "NetworkDefinitionCreationFlag",
    "OnnxParserFlag",
    "ProfilingVerbosity",
    "TacticSource",
    "TensorFormat",
    "TensorIOMode",
]
CLASSES = [
    "Builder",
    "EngineInspector",
    "IBuilderConfig",
    "ICudaEngine",
    "IExecutionContext",
    "IInt8EntropyCalibrator2",
    "IInt8MinMaxCalibrator",
    "IOptimizationProfile",
    "IPluginRegistry",
    "IProgressMonitor",
    "ILayer",
    "ParserError",
    "ILogger",
    "INetworkDefinition",
    "IOutputAllocator",
    "ITensor",
    "ITimingCache",
    "OnnxParser",
    "Runtime",
]


def names_of(module):
    """Enums give {member: value}. Classes give their names, and `name=` for what can be set."""
    names = {}
    for name in filter(lambda name: hasattr(module, name), ENUMS):
        names[name] = {key: int(value) for key, value in getattr(module, name).__members__.items()}
    for name in filter(lambda name: hasattr(module, name), CLASSES):
        real = getattr(module, name)
        public = [member for member in dir(real) if not member.startswith("_")]
        settable = [f"{m}=" for m in public if getattr(getattr(real, m), "fset", None)]
        names[name] = " ".join(sorted(public + settable))
    return names
