#include "layers/python_interpreter.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <sstream>
#include <string>

#include "base/module_path.h"
#include "cortado/error.h"

namespace cortado {
namespace {

constexpr const char* kWhichPython =
    "the layer runs in the python3 on the PATH, or in the one that CORTADO_PYTHON names";

// Prints the interpreter's own path, and that of its shared library.
constexpr const char* kQuery =
    "import os, sys, sysconfig\n"
    "get = sysconfig.get_config_var\n"
    "name = 'libpython%s.so.1.0' % get('LDVERSION')\n"
    "paths = [os.path.join(folder, name) for folder in (os.path.join(sys.base_prefix, 'lib'), get('LIBDIR'))]\n"
    "print(sys.executable, next(filter(os.path.exists, paths), name), sep='\\n')\n";

std::string output_of_query(const char* python) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw UserError("cannot start '{}': {}", python, std::strerror(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  // With -I, no module of the user's folders can stand in for the standard library's.
  std::array<std::string, 4> words = {python, "-I", "-c", kQuery};
  const std::array<char*, 5> arguments = {words[0].data(), words[1].data(), words[2].data(), words[3].data(), nullptr};
  pid_t child = 0;
  const int problem = posix_spawnp(&child, python, &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string output;
  std::array<char, 4096> block{};
  for (ssize_t size = 0; (size = TEMP_FAILURE_RETRY(read(ends[0], block.data(), block.size()))) > 0;) {
    output.append(block.data(), size);
  }
  close(ends[0]);
  if (problem != 0) throw UserError("cannot start '{}': {}", python, std::strerror(problem)).hint(kWhichPython);
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  return output;
}

// The few calls that are needed all belong to Python's stable ABI, so no version is fixed when Cortado is built.
class Interpreter {
 public:
  Interpreter() {
    const char* named = std::getenv("CORTADO_PYTHON");
    const char* python = named != nullptr && *named != 0 ? named : "python3";
    std::istringstream lines(output_of_query(python));
    std::string library;
    if (!std::getline(lines, program_) || !std::getline(lines, library)) {
      throw UserError("'{}' does not answer as Python 3 does", python).hint(kWhichPython);
    }
    // Extension modules look for Python's symbols among the global ones.
    library_ = dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (library_ == nullptr) {
      throw UserError("the shared library of '{}' cannot be loaded: {}", program_, dlerror())
          .hint("install it (libpython3-dev on Debian and Ubuntu), or train from a script, with caffe.get_solver");
    }
    // From its program's path, Python finds a virtual environment.
    call<void>("Py_SetProgramName", call<wchar_t*>("Py_DecodeLocale", program_.c_str(), nullptr));
    call<void>("Py_InitializeEx", 0);
    call<void*>("PyEval_SaveThread");
  }

  const std::string& program() const { return program_; }

  // False if the code raises, and Python has then printed why.
  bool run(const std::string& code) const {
    const int state = call<int>("PyGILState_Ensure");
    const int status = call<int>("PyRun_SimpleStringFlags", code.c_str(), nullptr);
    call<void>("PyGILState_Release", state);
    return status == 0;
  }

 private:
  template <typename Result, typename... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    void* function = dlsym(library_, name);
    if (function == nullptr) throw UserError("the library of '{}' has no {}", program_, name).hint(kWhichPython);
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }

  std::string program_;
  void* library_ = nullptr;
};

const Interpreter& interpreter() {
  static const Interpreter kInterpreter;
  return kInterpreter;
}

// Puts the package of this build or installation ahead of any other. That of a wheel is on Python's own path.
std::string code_to_find_package() {
  for (const char* place : {"../python", "cortado/python"}) {
    const std::string folder = std::filesystem::absolute(module_path(place)).string();
    if (!std::filesystem::exists(folder + "/caffe/_embedded.py")) continue;
    std::string bytes;
    for (const char c : folder) bytes += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    return fmt::format("import os, sys; sys.path.insert(0, os.fsdecode(b'{}'))\n", bytes);
  }
  return "";
}

}  // namespace

void start_python() {
  static std::mutex mutex;
  static bool has_package = false;
  const std::lock_guard lock(mutex);
  if (has_package) return;

  // Python's signal module takes Ctrl-C over as it is imported.
  struct sigaction on_interrupt = {};
  sigaction(SIGINT, nullptr, &on_interrupt);
  has_package = interpreter().run(code_to_find_package() + "import signal, caffe._embedded; caffe._embedded.start()");
  sigaction(SIGINT, &on_interrupt, nullptr);
  if (!has_package) {
    throw UserError("'{}' cannot import the caffe package", interpreter().program())
        .hint(fmt::format("{}; it needs NumPy and protobuf, and the package must be built for its version",
                          kWhichPython));
  }
  static_cast<void>(std::atexit([] { interpreter().run("import caffe._embedded; caffe._embedded.stop()"); }));
}

}  // namespace cortado
