"""A certificate authority for one test, and servers' certificates with the faults that real ones have."""

import secrets
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class Authority:
    def __init__(self, folder):
        self._folder, self._key, self._name = folder, ec.generate_private_key(ec.SECP256R1()), _new_name()
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        certificate = (
            _draft(self._name, self._name, self._key, (-1, 1))
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(signs_certificates, critical=True)
            .sign(self._key, hashes.SHA256())
        )
        self.file = self._save(certificate.public_bytes(Encoding.PEM))

    def server(self, *, address="127.0.0.1", days=(-1, 1), self_signed=False, key_identifier=True):
        """A server's TLS context. `days` is when its certificate is valid, counted from now."""
        key, name = ec.generate_private_key(ec.SECP256R1()), _new_name()
        issuer, signer = (name, key) if self_signed else (self._name, self._key)
        draft = _draft(name, issuer, key, days)
        draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]), critical=False)
        if key_identifier:
            identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
            draft = draft.add_extension(identifier, critical=False)
        pem = draft.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._save(pem + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())))
        return context

    def _save(self, pem):
        file = self._folder / f"{secrets.token_hex(4)}.pem"
        file.write_bytes(pem)
        return file


def _new_name():
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, secrets.token_hex(4))])


def _draft(subject, issuer, key, days):
    start, end = (datetime.now(UTC) + timedelta(days=each) for each in days)
    draft = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), start, end)
    return draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
