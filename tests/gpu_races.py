"""Replays the emulated GPU's launches under ThreadSanitizer, with a system thread for each."""

import os
import re
import shutil
import struct
import subprocess

from emulated_gpu import compiled

SHARED_MEMORY = "extern __shared__ Word shared_words[];"  # cuda_on_cpu.h has declared it
# A launch is five numbers, then for each argument its cells (-1 for a scalar), bytes and content.
MAIN = """
long long next_number() {
  long long number;
  if (fread(&number, sizeof number, 1, stdin) != 1) exit(0);
  return number;
}
int main() {
  while (true) {
    const long long call = next_number(), blocks = next_number(), threads = next_number();
    const long long shared_bytes = next_number(), count = next_number();
    void** arguments = new void*[count];
    for (int n = 0; n < count; ++n) {
      const long long cells = next_number(), bytes = next_number();
      char* content = new char[bytes];
      if (fread(content, 1, bytes, stdin) != bytes) abort();
      arguments[n] = cells < 0 ? (void*)content : new Cells<char>{content, cells};
    }
    if (launch(blocks, threads, shared_bytes, 1, calls[call], arguments)) abort();
  }
}
"""


def _program(kernels):
    """Each source has a namespace, and its macros end with it."""
    sources = list(dict.fromkeys(source for source, _ in kernels))
    text = "#include <stdio.h>\n"
    for number, source in enumerate(sources):
        body = source.replace('extern "C" ', "").replace(SHARED_MEMORY, "")
        text += f"namespace k{number} {{\n{body}\n}}\n"
        text += "".join(f"#undef {name}\n" for name in re.findall(r"#define (\w+)", source))
    calls = (
        f"[](void** at) {{ using namespace k{sources.index(source)}; apply({name}, at); }}"
        for source, name in kernels
    )
    return f"{text}Call calls[] = {{{', '.join(calls)}}};{MAIN}"


def races(gpu, launches):
    """ThreadSanitizer's report, which is empty if it finds nothing."""
    kernels = list(dict.fromkeys(launch[:2] for launch in launches))
    script = bytearray()
    for launch in launches:
        script += struct.pack("5q", kernels.index(launch[:2]), *launch.grid, len(launch.arguments))
        for x in launch.arguments:
            script += struct.pack("2q", x.size if x.ndim else -1, x.nbytes) + x.tobytes()
    flags = "-fsanitize=thread", "-pthread"
    command = [compiled(gpu.folder, gpu.tuning.warp, _program(kernels), *flags)]
    # Older sanitizers fail to start where addresses are widely randomised.
    if shutil.which("setarch") and not subprocess.run(["setarch", "-R", "true"]).returncode:
        command = ["setarch", "-R", *command]
    options = {"TSAN_OPTIONS": "halt_on_error=1", "PATH": os.environ["PATH"]}
    done = subprocess.run(command, input=script, capture_output=True, env=options, timeout=300)
    assert done.returncode == 0 or b"data race" in done.stderr, done.stderr.decode()
    return done.stderr.decode()
