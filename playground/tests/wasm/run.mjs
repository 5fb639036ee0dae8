// node run.mjs INDEX FOLDER PROGRAM: installs rx from a package index as a browser's notebook
// would, and runs a Python file in FOLDER.
import { readFileSync } from "node:fs";
import { loadPyodide } from "pyodide";
import lock from "pyodide/pyodide-lock.json" with { type: "json" };

const [index, folder, program] = process.argv.slice(2);
// With none of Pyodide's own packages on offer, whatever rx requires must be in the index.
const pyodide = await loadPyodide({ lockFileContents: { info: lock.info, packages: {} } });
const installer = await (await fetch(`${index}/micropip.whl`)).arrayBuffer();
pyodide.unpackArchive(installer, "wheel", {
  extractDir: pyodide.pyimport("site").getsitepackages().get(0),
});
pyodide.mountNodeFS("/work", folder);
pyodide.FS.chdir("/work");
try {
  const install = pyodide.pyimport("micropip").install;
  const wanted = pyodide.toPy(["rx-ir[llvm,prove]", "ipython"]);
  await install.callKwargs(wanted, { index_urls: index });
  pyodide.runPython(readFileSync(program, "utf8"), { filename: program });
} catch (error) {
  console.error(String(error));
  process.exit(1);
}
