// A TensorRT layer, AddOne, that computes y = x + 1 in FP32 or FP16, for any shape.
//
// IPluginV2DynamicExt is the one plugin interface that TensorRT 8.5, 10 and 11 all have.

#include <NvInferRuntime.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <new>
#include <string>

namespace example {

using namespace nvinfer1;

// The ONNX parser looks a node up by its op_type and its plugin_version attribute.
constexpr char kName[] = "AddOne";
constexpr char kVersion[] = "1";
constexpr int kBlock = 256;

template <typename T>
__global__ void add_one(T const* x, T* y, int64_t count) {
  int64_t const i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) y[i] = T(float(x[i]) + 1.0f);
}

template <typename T>
cudaError_t launch(void const* x, void* y, int64_t count, cudaStream_t stream) {
  if (count == 0) return cudaSuccess;  // An empty grid is an error.
  unsigned const blocks = (count + kBlock - 1) / kBlock;
  add_one<<<blocks, kBlock, 0, stream>>>(static_cast<T const*>(x), static_cast<T*>(y), count);
  return cudaGetLastError();
}

class AddOne final : public IPluginV2DynamicExt {
 public:
  char const* getPluginType() const noexcept override { return kName; }
  char const* getPluginVersion() const noexcept override { return kVersion; }
  char const* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  void setPluginNamespace(char const* name) noexcept override { namespace_ = name ? name : ""; }

  // One output, with the input's shape and type.
  int32_t getNbOutputs() const noexcept override { return 1; }
  DimsExprs getOutputDimensions(int32_t, DimsExprs const* inputs, int32_t,
                                IExprBuilder&) noexcept override {
    return inputs[0];
  }
  DataType getOutputDataType(int32_t, DataType const* inputs, int32_t) const noexcept override {
    return inputs[0];
  }

  // Asked for each input, then each output. Tensors after `position` are not yet decided.
  bool supportsFormatCombination(int32_t position, PluginTensorDesc const* tensors, int32_t,
                                 int32_t) noexcept override {
    PluginTensorDesc const& tensor = tensors[position];
    bool const is_float = tensor.type == DataType::kFLOAT || tensor.type == DataType::kHALF;
    return is_float && tensor.type == tensors[0].type && tensor.format == TensorFormat::kLINEAR;
  }

  // It must only enqueue work on `stream`: a wait or an allocation would break a CUDA graph.
  int32_t enqueue(PluginTensorDesc const* described, PluginTensorDesc const*,
                  void const* const* inputs, void* const* outputs, void*,
                  cudaStream_t stream) noexcept override {
    Dims const& shape = described[0].dims;
    int64_t count = 1;
    for (int32_t axis = 0; axis < shape.nbDims; ++axis) count *= shape.d[axis];
    return described[0].type == DataType::kHALF
               ? launch<__half>(inputs[0], outputs[0], count, stream)
               : launch<float>(inputs[0], outputs[0], count, stream);
  }

  // This layer has no state. One with parameters stores them in the engine through `serialize`.
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}
  void configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                       int32_t) noexcept override {}
  size_t getWorkspaceSize(PluginTensorDesc const*, int32_t, PluginTensorDesc const*,
                          int32_t) const noexcept override {
    return 0;
  }
  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}

  IPluginV2DynamicExt* clone() const noexcept override {
    auto* copy = new (std::nothrow) AddOne;
    if (copy) copy->namespace_ = namespace_;
    return copy;
  }
  void destroy() noexcept override { delete this; }

 private:
  std::string namespace_;
};

class AddOneCreator final : public IPluginCreator {
 public:
  char const* getPluginName() const noexcept override { return kName; }
  char const* getPluginVersion() const noexcept override { return kVersion; }
  char const* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  void setPluginNamespace(char const* name) noexcept override { namespace_ = name ? name : ""; }

  // The ONNX attributes that `createPlugin` is given: none here.
  PluginFieldCollection const* getFieldNames() noexcept override { return &fields_; }

  // Called when an engine is built.
  IPluginV2* createPlugin(char const*, PluginFieldCollection const*) noexcept override {
    return make();
  }
  // Called when an engine is loaded.
  IPluginV2* deserializePlugin(char const*, void const*, size_t) noexcept override {
    return make();
  }

 private:
  IPluginV2* make() const noexcept {
    auto* plugin = new (std::nothrow) AddOne;
    if (plugin) plugin->setPluginNamespace(namespace_.c_str());
    return plugin;
  }

  PluginFieldCollection fields_{};
  std::string namespace_;
};

// Runs when the library is loaded.
REGISTER_TENSORRT_PLUGIN(AddOneCreator);

}  // namespace example
