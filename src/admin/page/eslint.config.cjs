// tsc finds undefined names, and knows the browser's.
module.exports = [require("@eslint/js").configs.recommended, { rules: { eqeqeq: "error", "no-undef": "off" } }];
