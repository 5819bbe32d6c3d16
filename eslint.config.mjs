import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["*/", "!matcli/", "matcli/report/web/vendor/*.js"] },
  {
    ...js.configs.recommended,
    files: ["matcli/report/web/*.js"],
    // A page's scripts share their globals, which each file declares in `global` and `exported` comments.
    languageOptions: { sourceType: "script", globals: globals.browser },
    rules: {
      ...js.configs.recommended.rules,
      eqeqeq: "error",
      "prefer-const": "error",
      // Users' text must stay text.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
      ],
    },
  },
  {
    ...js.configs.recommended,
    files: ["matcli/report/web/vendor/refresh.mjs"],
    languageOptions: { globals: globals.node },
  },
];
