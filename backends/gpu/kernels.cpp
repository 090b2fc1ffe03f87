#include "backends/gpu/kernels.h"

#include <array>
#include <memory>

#include "engine/base/errors.h"

namespace railio::gpu {
namespace {

Result<Bytes> compile_with(const detail::Symbols& compiler, const CompilerDialect& dialect,
                           const std::string& source, const std::string& architecture) {
  const std::string prefix(dialect.prefix);
  const std::string get = fmt::format("{}Get{}", prefix, dialect.code);
  detail::Binder bind(compiler);
  using Texts = const char* const*;
  int (*create)(void**, const char*, const char*, int, Texts, Texts) =
      bind.require(prefix + "CreateProgram");
  int (*destroy)(void**) = bind.require(prefix + "DestroyProgram");
  int (*compile)(void*, int, Texts) = bind.require(prefix + "CompileProgram");
  int (*log_size)(void*, std::size_t*) = bind.require(prefix + "GetProgramLogSize");
  int (*get_log)(void*, char*) = bind.require(prefix + "GetProgramLog");
  int (*code_size)(void*, std::size_t*) = bind.require(get + "Size");
  int (*get_code)(void*, char*) = bind.require(get);
  RAILIO_TRY(bind.check(prefix));

  void* program = nullptr;
  int status = create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const std::unique_ptr<void*, int (*)(void**)> owner(status == 0 ? &program : nullptr, destroy);
  const std::string target = fmt::format("{}{}", dialect.architecture_flag, architecture);
  const std::array flags = {target.c_str(), "-std=c++17"};
  if (status == 0) status = compile(program, static_cast<int>(flags.size()), flags.data());
  std::size_t size = 0;
  if (status == 0) status = code_size(program, &size);
  Bytes code(size);
  if (status == 0) status = get_code(program, reinterpret_cast<char*>(code.data()));
  if (status == 0) return code;

  std::string log;
  if (owner && log_size(program, &size) == 0) {
    log.resize(size + 1);
    get_log(program, log.data());
  }
  // hipRTC says nothing when it cannot write its files.
  const char* const why =
      log.c_str()[0] != '\0' ? log.c_str() : "it gives no reason; check that TMPDIR can be written";
  return detail::fail(ErrorCode::unsupported,
                      "{} cannot compile the copy kernel for {} (error {}): {}", prefix,
                      architecture, status, why);
}

}  // namespace

const Result<Bytes>& KernelCompiler::compile(const KernelCode& code, const std::string& target) {
  const detail::MutexLock lock(mutex_);
  const auto [entry, is_new] = results_.try_emplace({&code, target});
  if (is_new) {
    entry->second = load_().and_then([&](const detail::Symbols& compiler) {
      return compile_with(compiler, dialect_, std::string(code.source), target);
    });
  }
  return entry->second;
}

}  // namespace railio::gpu
