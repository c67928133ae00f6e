import js from "@eslint/js";

export default [
  js.configs.recommended,
  // tsc knows the browser's globals, and reports unknown names itself.
  { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } },
];
