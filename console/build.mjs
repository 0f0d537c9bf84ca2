/** Builds gateway/console, which is committed so that installing needs no Node.js. `--check` fails if it is stale. */

import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { build } from 'esbuild';

const here = fileURLToPath(new URL('.', import.meta.url));
const out = join(here, '../gateway/console');
const { values: options } = parseArgs({
  options: { check: { type: 'boolean' } },
});

function filesIn(folder) {
  const names = existsSync(folder) ? readdirSync(folder).filter((name) => !name.startsWith('.')) : [];
  return new Map(names.map((name) => [name, readFileSync(join(folder, name))]));
}

function licences() {
  const { dependencies } = JSON.parse(readFileSync(join(here, 'package.json')));
  const licence = (name) => `${name}\n\n${readFileSync(join(here, 'node_modules', name, 'LICENSE'))}`;
  return Buffer.from(Object.keys(dependencies).map(licence).join('\n\n'));
}

const banner = '/* Generated from console/src by `npm run build`. Bundled work of others: see licenses.txt. */';
const { outputFiles } = await build({
  absWorkingDir: here,
  entryPoints: [
    { in: 'src/main.tsx', out: 'console' },
    { in: 'src/styles/index.css', out: 'console' },
  ],
  outdir: out,
  assetNames: '[name]',
  loader: { '.woff2': 'file' },
  banner: { js: banner, css: banner },
  bundle: true,
  minify: true,
  format: 'esm',
  target: 'es2022',
  write: false,
});

const wanted = filesIn(join(here, 'public')).set('licenses.txt', licences());
for (const file of outputFiles) wanted.set(basename(file.path), Buffer.from(file.contents));

const found = filesIn(out);
const names = new Set([...wanted.keys(), ...found.keys()]);
const stale = [...names].filter((name) => !(found.has(name) && wanted.get(name)?.equals(found.get(name))));

if (!options.check) {
  mkdirSync(out, { recursive: true });
  for (const name of stale) {
    if (wanted.has(name)) writeFileSync(join(out, name), wanted.get(name));
    else rmSync(join(out, name));
  }
} else if (stale.length > 0) {
  console.error(`The built console is stale (${stale.join(', ')}). Run \`npm run build\` in console/ and commit it.`);
  process.exitCode = 1;
}
