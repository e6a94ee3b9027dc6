// Secrets that are written out: the console neither shows one nor lets a form send one.

const SECRET_NAME = /(^|[_-])(key|token|secret|password|passphrase|bearer|auth(orization)?)$/i;
const CONCEALED = /\[(hidden|redacted)\]/;

const isLiteral = (name, value) => SECRET_NAME.test(name) && typeof value === "string" && value !== "" && !value.includes("${");

/** A copy with `[hidden]` in place of each. */
export function withoutSecrets(value, name = "") {
  if (Array.isArray(value)) return value.map((member) => withoutSecrets(member, name));
  if (value?.constructor !== Object) return isLiteral(name, value) ? "[hidden]" : value;
  return Object.fromEntries(Object.entries(value).map(([key, member]) => [key, withoutSecrets(member, key)]));
}

export const isConcealed = (value) => CONCEALED.test(JSON.stringify(value) ?? "");

/** Why this may not be the new value of a param that was shown as `shown`, if it may not. */
export function secretFault(name, value, shown) {
  if (isConcealed(shown) && isConcealed(value)) {
    return "A secret is hidden in this value, and would be lost. Put it in .env, and write ${NAME} in its place.";
  }
  if (JSON.stringify(withoutSecrets(value, name)) !== JSON.stringify(value)) {
    return "The history keeps what you write here. Put the secret in .env, and write ${NAME}.";
  }
}
