// CommonJS, so that NODE_PATH can find the packages that `.ci/lint` installs.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [js.configs.recommended, { languageOptions: { globals: globals["shared-node-browser"] } }];
